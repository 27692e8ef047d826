"""Chooses the pictures of a verdict or a bound."""

import numpy as np

from narrownet.model.budget import Budget, OutOfTime
from narrownet.report.page import Picture
from narrownet.report.reach.margin import margin
from narrownet.report.reach.plane import plane
from narrownet.report.reach.ranges import bars, tube
from narrownet.report.reach.scene import Scene
from narrownet.report.reach.survey import survey
from narrownet.report.run.series import in_panels
from narrownet.verifier.bounding.forward.starts import UnboundedError


def reach_pictures(scene: Scene, budget: Budget) -> tuple[list[Picture], list[str]]:
    """Return the pictures, and notes on what they leave out."""
    notes: list[str] = []
    with np.errstate(all="ignore"):
        try:
            found = survey(scene, share := budget.slice(budget.left * 0.9), notes)
        except OutOfTime:
            return [], ["There was no time to lay out the initial set, so there are no pictures."]
        except UnboundedError:
            return [], ["The initial set is too large to draw."]
        if found is None:
            return [], notes
        if share.spent:
            notes.append("Time ran out while drawing, so some orbits and sets may be missing.")
        views, pictures = found.views, []
        coordinates = [view for view in views.series if view.coordinate is not None]
        if views.starts:
            pictures.append(plane(found, "The starts", views.starts, budget))
        if views.plane:
            title = "The outputs" if scene.once else "The state space"
            pictures.append(plane(found, title, views.plane, budget))
        if not scene.once:
            pictures += [tube(found, part) for part in in_panels(views.series)]
        if scene.once or scene.inner or scene.outer:
            pictures += [bars(found, part) for part in in_panels(coordinates, most=6)]
        if len(coordinates) < len(scene.names):
            notes.append(f"{len(coordinates)} of the {len(scene.names)} coordinates are drawn.")
        return pictures + margin(found), notes
