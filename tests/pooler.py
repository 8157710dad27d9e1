"""PgBouncer in transaction mode, in front of a test's cluster."""

import shutil
import subprocess
from contextlib import closing, contextmanager

from tests.cluster import SCRIPT, Db, wait_until

PORT = 6432
SETTINGS = """
[databases]
* = host={directory} port=5432
[pgbouncer]
unix_socket_dir = {directory}
listen_port = {port}
auth_type = trust
auth_file = {directory}/users.txt
logfile = {directory}/pgbouncer.log
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


@contextmanager
def pooled(db, user):
    """Three clients of a pool whose three backends take turns."""
    directory = db.cluster.directory
    socket = directory / f".s.PGSQL.{PORT}"
    (directory / "users.txt").write_text(f'"{user}" ""\n')
    (directory / "pgbouncer.ini").write_text(SETTINGS.format(directory=directory, port=PORT))
    for name in "users.txt", "pgbouncer.ini":
        (directory / name).chmod(0o644)
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    pooler = subprocess.Popen([SCRIPT, "as", program, "-q", directory / "pgbouncer.ini"])
    try:
        wait_until(socket.exists)
        with closing(Db(db.cluster, db.name, user, PORT)) as first:
            clients = [first, first.connect(user), first.connect(user)]
            for command in "begin", "commit":
                for client in clients:
                    client.run(command)
            assert len({first.value("select pg_backend_pid()") for _ in range(6)}) == 3
            yield clients
    finally:
        pooler.terminate()
        pooler.wait()
        socket.unlink(missing_ok=True)
