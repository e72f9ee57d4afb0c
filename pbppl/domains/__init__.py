"""Problems whose true transitions are known, for trying and measuring pbppl."""

from pbppl.domains.domain import Domain
from pbppl.domains.paper import chain
from pbppl.domains.river import wet_chicken
from pbppl.domains.sepsis import icu_sepsis

__all__ = ["Domain", "chain", "icu_sepsis", "wet_chicken"]
