"""uvicorn's HTTP protocol, answering with a problem where it would send a line of plain text."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from priorfit.errors import PriorfitError
from priorfit.server.problems import problem_response


class BadRequest(PriorfitError):
    """The bytes are not an HTTP request."""

    status = 400


class Protocol(HttpToolsProtocol):
    def send_400_response(self, msg: str) -> None:
        detail = (
            "The request is not valid HTTP. Percent-encode spaces and accents in the URL "
            "(curl -G --data-urlencode 'town=La Paz'), and POST what does not fit in 64 KiB."
        )
        reply = problem_response(BadRequest("bad_request", detail), {"Connection": "close"})
        head = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
        self.transport.write(b"HTTP/1.1 400 Bad Request\r\n%b\r\n%b" % (head, bytes(reply.body)))
        self.transport.close()
