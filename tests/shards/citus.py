"""Shorthands for a Citus cluster."""

from dataclasses import dataclass

from tests.cluster import Db
from tests.guard.offers import GUARD, TABLE

DISTRIBUTE = "select create_distributed_table('offer', 'supplier')"


@dataclass
class Citus:
    db: Db
    first: Db
    second: Db

    def add(self, worker):
        self.db.run("select citus_add_node(%s, 5432)", str(worker.cluster.directory))

    def guarded(self, table=TABLE):
        """The coordinator, with a distributed and guarded table."""
        for sql in (table, DISTRIBUTE, GUARD):
            self.db.run(sql)
        return self.db

    def move(self, supplier, worker, mode="block_writes"):
        """Puts a supplier's shard on this worker."""
        self.db.run(
            """select citus_move_shard_placement(shardid, nodename, 5432, %s, 5432, %s::citus.shard_transfer_mode)
               from pg_dist_shard_placement
               where shardid = get_shard_id_for_distribution_column('offer', %s::text) and nodename <> %s""",
            *(str(worker.cluster.directory), mode, supplier, str(worker.cluster.directory)),
        )
