from engine_svc.store import removal
from engine_svc.store.remover import Remover


async def delete_session(db, session):
    await db.write(*removal.delete_session(session))
    await Remover(db).finish()
