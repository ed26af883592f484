"""Every setting of the service, from arguments or `PRIORFIT_<NAME>` variables."""

from functools import cached_property
from ipaddress import IPv6Address, ip_address
from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from priorfit.errors import InvalidInput
from priorfit.limits import DEFAULT_LIMITS, Limits

MIB = 2**20


class Settings(BaseSettings):
    """docs/deployment.md describes each field."""

    model_config = SettingsConfigDict(
        env_prefix="PRIORFIT_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: PositiveInt = 1
    store: str = Field("priorfit.db", min_length=1, repr=False)
    api_key: SecretStr | None = None

    fit_workers: PositiveInt = 2
    max_queue: PositiveInt = 128
    fit_seconds: PositiveFloat = 120
    stall_seconds: PositiveFloat = 60
    drain_seconds: PositiveInt = 150
    cache_bytes: PositiveInt = 512 * MIB

    max_body_bytes: PositiveInt = 512 * MIB
    max_line_bytes: PositiveInt = 4096
    max_cells: PositiveInt = DEFAULT_LIMITS.max_cells
    max_coefficients: PositiveInt = DEFAULT_LIMITS.max_coefficients
    max_posterior_coefficients: PositiveInt = DEFAULT_LIMITS.max_posterior_coefficients

    @cached_property
    def limits(self) -> Limits:
        return Limits(
            max_cells=self.max_cells,
            max_coefficients=self.max_coefficients,
            max_posterior_coefficients=self.max_posterior_coefficients,
        )

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        key = self.api_key and self.api_key.get_secret_value()
        if key and not all("!" <= character <= "~" for character in key):
            raise ValueError("PRIORFIT_API_KEY must be ASCII with no spaces, to fit in a header.")
        if not key and not is_loopback(self.host):
            raise ValueError(f"Set PRIORFIT_API_KEY to listen on {self.host}, or use 127.0.0.1.")
        if self.store == "memory" and self.workers > 1:
            raise ValueError("Workers cannot share the `memory` store. Use a file or one worker.")
        return self


def load_settings(**given: Any) -> Settings:
    """The settings, or a plain refusal that quotes no value, since one may be a secret."""
    try:
        return Settings(**given)
    except ValidationError as error:
        lines = (
            f"PRIORFIT_{str(fault['loc'][0]).upper()}: {fault['msg']}."
            if fault["loc"]
            else fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()
        )
        raise InvalidInput("bad_setting", "\n".join(lines)) from None


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback
