from priorfit.schemas.problem import Problem


def test_an_unknown_path_is_a_problem(http):
    reply = http.get("/nowhere")
    assert reply.headers["content-type"] == "application/problem+json"
    problem = Problem.model_validate(reply.json())
    assert (reply.status_code, problem.status, problem.code) == (404, 404, "no_such_route")


def test_a_wrong_method_names_the_right_ones(http):
    reply = http.post("/health")
    assert (reply.status_code, reply.headers["allow"]) == (405, "GET")
    assert reply.json()["code"] == "method_not_allowed"
