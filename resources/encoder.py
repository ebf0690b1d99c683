"""An encoder's workers, devices and model, as a Dagster resource."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import dagster as dg

from encoders import registry
from latentmill.config import load_config
from latentmill.crew import Crew
from latentmill.progress import Progress


class EncoderResource(dg.ConfigurableResource[Crew]):
    """Owns the devices and the model: loaded for the first row that needs it, freed when the run ends."""

    config_path: str
    name: str
    progress: dg.ResourceDependency[Progress]

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Crew]:
        config = load_config(Path(self.config_path), registry())
        with closing(Crew(config, config.encoders[self.name], self.progress)) as crew:
            yield crew
