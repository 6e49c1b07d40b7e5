"""The observations of jumanji's routing and packing tasks, as tables that the action points into.

jumanji gives each column apart, and names rows by their numbers, which a network that treats all
rows alike cannot follow. Here a row says all about its thing, and is zeros once that is dealt with.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

Tables = dict[str, Array]


def _table(*columns: Array, kept: Array) -> Array:
    return jnp.where(kept[:, None], jnp.column_stack(columns), 0)


def _from_traveller(places: Array, here: Array, home: Array) -> tuple[Array, Array]:
    """Each place as one who faces home sees it, and how far home is.

    The columns: how far ahead it is, how far to the left, how far in all, and how far from home.
    """
    (x, y), (home_x, home_y) = (places - here).T, home - here
    way_home = jnp.hypot(home_x, home_y)
    cos = jnp.where(way_home > 0, home_x / way_home, 1)
    sin = jnp.where(way_home > 0, home_y / way_home, 0)
    distances = jnp.sqrt(x**2 + y**2), jnp.sqrt((x - home_x) ** 2 + (y - home_y) ** 2)
    return jnp.column_stack([x * cos + y * sin, y * cos - x * sin, *distances]), way_home


def _tsp(own: Any) -> Tables:
    """Until the first city is chosen, the traveller and its home are at the centre."""
    places, has_begun = own.coordinates, own.position >= 0
    here = jnp.where(has_begun, places[own.position], places.mean(0))
    home = jnp.where(has_begun, places[own.trajectory[0]], places.mean(0))
    columns, way_home = _from_traveller(places, here, home)
    return {"cities": _table(columns, kept=own.action_mask), "way_home": way_home}


def _cvrp(own: Any) -> Tables:
    places = own.coordinates
    columns, way_home = _from_traveller(places, places[own.position], places[0])
    is_depot = jnp.arange(len(places)) == 0
    nodes = _table(columns, own.demands, is_depot, kept=own.unvisited_nodes | is_depot)
    return {"nodes": nodes, "way_home": way_home, "capacity": own.capacity}


def _knapsack(own: Any) -> Tables:
    items = _table(own.weights, own.values, kept=own.action_mask)
    return {"items": items, "packed_weight": jnp.where(own.packed_items, own.weights, 0).sum()}


def _bin_pack(own: Any) -> Tables:
    ems, is_waiting = own.ems, own.items_mask & ~own.items_placed
    sides = ems.x2 - ems.x1, ems.y2 - ems.y1, ems.z2 - ems.z1
    return {
        "empty_spaces": _table(ems.x1, ems.y1, ems.z1, *sides, kept=own.ems_mask),
        "items": _table(*own.items, kept=is_waiting),
    }


TABLES: dict[str, Callable[[Any], Tables]] = {
    "jumanji.environments.routing.tsp": _tsp,
    "jumanji.environments.routing.cvrp": _cvrp,
    "jumanji.environments.packing.knapsack": _knapsack,
    "jumanji.environments.packing.bin_pack": _bin_pack,
}
"""By the package that defines the observation's class."""
