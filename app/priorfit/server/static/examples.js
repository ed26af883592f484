// The made-up tables in examples/, each with the options that show it off.

export const EXAMPLES = {
  "rents.csv": {
    title: "Rents: a belief about one effect",
    formula: "log(rent) ~ log(area) + age + district",
    priors: { "log(area)": { type: "normal", loc: 0.9, scale: 0.1 } },
  },
  "growth.csv": {
    title: "Growth: a curve of unknown degree",
    formula: "growth ~ poly(temperature, auto)",
  },
  "exams.csv": { title: "Exams: pass or fail" },
  "sensors.csv": { title: "Sensors: three of eleven matter", prior: { type: "laplace" } },
};
