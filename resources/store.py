"""The store, as a Dagster resource."""

import dagster as dg

from latentmill.store import Store


class StoreResource(dg.ConfigurableResource[Store]):
    """Where members and manifests are kept."""

    location: str

    def create_resource(self, context: dg.InitResourceContext) -> Store:
        return Store.at(self.location)
