"""What Dagster loads: the assets of LATENTMILL_CONFIG, or of latentmill.yaml in the working folder."""

import os
import sys

import dagster as dg

from latentmill.config import VARIABLE, config_path
from orchestration.namesakes import refuse_namesakes


def _load() -> dg.Definitions:
    refuse_namesakes("use `latentmill run` or `latentmill ui`, or give Dagster an empty --working-directory")
    from orchestration.build import ON_THIS_MACHINE, build_definitions
    from orchestration.liveness import with_heartbeat

    if not os.environ.get(VARIABLE) and not config_path().exists():
        print(f"There is no {config_path()}, so no assets; `latentmill init PATH` writes one.", file=sys.stderr)
        return dg.Definitions()
    return dg.Definitions.merge(build_definitions(), dg.Definitions(executor=with_heartbeat(ON_THIS_MACHINE)))


defs = _load()
