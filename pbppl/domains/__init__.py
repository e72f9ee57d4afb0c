"""Problems whose true transitions are known, for trying and measuring pbppl."""

from pbppl.domains.domain import Domain
from pbppl.domains.farm import fields
from pbppl.domains.gym import from_gymnasium
from pbppl.domains.measured import dosing
from pbppl.domains.paper import chain, puddle
from pbppl.domains.river import wet_chicken
from pbppl.domains.sepsis import icu_sepsis

__all__ = ["Domain", "chain", "dosing", "fields", "from_gymnasium", "icu_sepsis", "puddle", "wet_chicken"]
