from tests.support.models import fit

COUNT = "priorfit_request_duration_seconds_count"


def test_requests_are_counted_by_route_and_status(service, http):
    labels = {"method": "GET", "route": "/models/{id}/predict", "status": "200"}
    before = service.metric(COUNT, **labels)
    fit(http, id="counted")
    for _ in range(3):
        http.get("/models/counted/predict?x=1")
    assert service.metric(COUNT, **labels) == before + 3
    assert service.metric("priorfit_cached_models") >= 1
    assert service.metric("priorfit_resident_memory_bytes", process="workers") > 10 * 2**20


def test_labels_hold_nothing_that_a_client_chose(http):
    http.get("/chosen")
    http.get("/models/chosen")
    http.request("PURGE", "/health")
    text = http.get("/metrics").text
    assert "chosen" not in text
    assert "PURGE" not in text
