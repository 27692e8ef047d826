"""Chooses the pictures of a verdict or a bound."""

from narrownet.model.budget import Budget
from narrownet.report.page import Picture
from narrownet.report.reach.margin import margin
from narrownet.report.reach.plane import plane
from narrownet.report.reach.ranges import bars, tube
from narrownet.report.reach.survey import Survey
from narrownet.report.run.series import in_panels


def pictures(found: Survey, notes: list[str], budget: Budget) -> list[Picture]:
    """Return the pictures, and add to `notes` what they leave out."""
    scene, views, drawn = found.scene, found.views, []
    coordinates = [view for view in views.series if view.coordinate is not None]
    if views.starts:
        drawn.append(plane(found, "The starts", views.starts, budget))
    if views.plane:
        title = "The outputs" if scene.once else "The state space"
        drawn.append(plane(found, title, views.plane, budget))
    if not scene.once:
        drawn += [tube(found, part) for part in in_panels(views.series)]
    if scene.once or scene.inner or scene.outer:
        drawn += [bars(found, part) for part in in_panels(coordinates, most=6)]
    if len(coordinates) < len(scene.names):
        notes.append(f"{len(coordinates)} of the {len(scene.names)} coordinates are drawn.")
    return drawn + margin(found)
