"""Where models, coins and dice are kept: in SQLite, in PostgreSQL or in memory."""

from priorfit.store.receipts import Claim, Receipt
from priorfit.store.store import Store, open_store

__all__ = ["Claim", "Receipt", "Store", "open_store"]
