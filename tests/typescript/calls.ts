// Ordinary calls, through types that openapi-typescript makes from openapi/openapi.json.

import createClient from "openapi-fetch";
import type { paths } from "./priorfit.js";

declare const process: { argv: string[] };

const api = createClient<paths>({
  baseUrl: process.argv[2],
  querySerializer: { object: { style: "form", explode: true } },
});
const path = { id: "typescript" };

function ok<Data>({ data, error }: { data?: Data; error?: { detail: string } }): Data {
  if (data === undefined) throw new Error(error?.detail);
  return data;
}

const data = { x: [0, 1, 2, 3], shop: ["a", "b", "b", "a"], y: [1, 3, 2, 6] };
const line = ok(
  await api.POST("/fit", { body: { ...path, formula: "y ~ x", prior: "flat", data } }),
);
const slope: number = line.coefficients.x.estimate;

ok(await api.POST("/fit", { body: { X: [[0], [1], [2]], y: [1, 3, 2] } }));
ok(await api.POST("/preview", { body: { data, prior: { type: "laplace", lambda: 4 } } }));
ok(
  await api.POST("/preview", {
    body: {
      data,
      priors: { x: { type: "normal", scale: 1, lower: 0 } },
      cv: { folds: 2 },
      at: [{ x: 1, shop: "a" }],
    },
  }),
);
ok(
  await api.POST("/fit", {
    params: { query: { target: "y", level: 0.9 } },
    headers: { "content-type": "text/csv" },
    body: "x,y\n0,1\n1,3\n2,2\n3,6\n",
    bodySerializer: (text) => text,
  }),
);

const one = ok(
  await api.GET("/models/{id}/predict", { params: { path, query: { columns: { x: 4 } } } }),
);
const many = ok(
  await api.POST("/models/{id}/predict", { params: { path }, body: { data: [{ x: 5 }] } }),
);
const predictions: (number | null)[] = [...one.prediction, ...many.prediction];

const contrast = ok(
  await api.POST("/models/{id}/contrast", {
    params: { path },
    body: { a: { x: 2 }, b: [{ x: 0 }] },
  }),
);
const score = ok(await api.POST("/models/{id}/score", { params: { path }, body: { data } }));
const effect = ok(
  await api.GET("/models/{id}/effect", { params: { path, query: { column: "x" } } }),
);
ok(await api.POST("/models/{id}/update", { params: { path }, body: { data: { x: 4, y: 7 } } }));
ok(await api.POST("/models/{id}/rollback", { params: { path }, body: { version: 1 } }));
const exported = ok(await api.GET("/models/{id}/export", { params: { path } }));
ok(await api.PUT("/models/{id}", { params: { path, query: { replace: true } }, body: exported }));
// Other tests fill the first page.
const page = { query: { after: path.id.slice(0, -1) } };
const ids: string[] = ok(await api.GET("/models", { params: page })).models.map(({ id }) => id);
await api.DELETE("/models/{id}", { params: { path } });
const { error } = await api.GET("/models/{id}", { params: { path } });

const coin = ok(await api.POST("/beta/update", { body: { successes: 7, failures: 3 } }));
ok(await api.POST("/beta/update", { body: { id: "ts-a", observations: "HHTH" } }));
ok(
  await api.POST("/beta/update", {
    body: { id: "ts-b", prior: { alpha: 2, beta: 2 }, observations: [{ event: "e", outcome: 1 }] },
  }),
);
ok(await api.GET("/beta/compare", { params: { query: { id: ["ts-a", "ts-b"] } } }));
ok(await api.POST("/dirichlet/update", { body: { prior: [1, 2, 3], observations: [1, 1] } }));

// @ts-expect-error The types still catch a mistake.
await api.POST("/preview", { body: { data, family: "gausian" } });

console.log(
  JSON.stringify({
    slope,
    predictions,
    difference: contrast.difference.estimate,
    rows: score.rows,
    intercept: effect.prediction[0],
    listed: ids.includes(path.id),
    code: error?.code,
    share: coin.mle,
  }),
);
