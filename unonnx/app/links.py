"""Routes that share a conversion with people who have no key."""

import logging
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response

from unonnx.app.access import ID_PATTERN, TheJob, no_such_conversion
from unonnx.app.service import TheService
from unonnx.config.logs import about
from unonnx.schemas import Links, NewLink
from unonnx.store.links import MAX_LINKS, TooManyLinks

log = logging.getLogger(__name__)

router = APIRouter(prefix="/v1/conversions/{id}/links", tags=["links"])


@router.post("", status_code=201)
def create_link(job: TheJob, service: TheService, response: Response) -> NewLink:
    """Make a link that lets anyone read this conversion and its bundle. It is shown only once."""
    try:
        created = service.store.links.create(job.id)
    except TooManyLinks:
        raise HTTPException(409, f"A conversion may have {MAX_LINKS} links. Revoke one.") from None
    if created is None:
        raise no_such_conversion(job.id)
    link, token = created
    about(log, job.id).info("shared as link %s", link.id)
    response.headers["Cache-Control"] = "no-store"
    # A browser sends what follows the # to no server, in no address and no referrer.
    return NewLink(**link.model_dump(), token=token, page=f"#/shared/{job.id}/{token}")


@router.get("")
def list_links(job: TheJob, service: TheService) -> Links:
    """List the conversion's links, oldest first."""
    return Links(items=service.store.links.of(job.id))


@router.delete("/{link_id}", status_code=204, response_class=Response)
def revoke_link(
    job: TheJob, service: TheService, link_id: Annotated[str, Path(pattern=f"^{ID_PATTERN}$")]
) -> None:
    """Revoke a link."""
    if not service.store.links.revoke(job.id, link_id):
        raise HTTPException(404, f"The conversion has no link {link_id!r}.")
    about(log, job.id).info("revoked link %s", link_id)
