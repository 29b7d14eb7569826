"""Why a fit is not a regular maximum, and the findings that say so."""
