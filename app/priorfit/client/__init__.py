"""A Python client for the service."""

from priorfit.client.models import Client, RemoteModel

__all__ = ["Client", "RemoteModel"]
