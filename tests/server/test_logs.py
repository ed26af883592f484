from priorfit.server.logs import configure_logs, logger


def test_a_traceback_keeps_its_frames_and_loses_its_message(caplog):
    configure_logs()
    cell = "".join(["pri", "vate"])
    try:
        float(cell)
    except ValueError:
        logger.exception("A job failed")
    assert "float(cell)" in caplog.text
    assert "ValueError" in caplog.text
    assert cell not in caplog.text
