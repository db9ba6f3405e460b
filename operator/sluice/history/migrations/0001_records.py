"""The first schema. A released migration never changes, and a later one may only add: older replicas go on writing."""

from typing import Any

import peewee


def up(migrator: Any, db: peewee.Database) -> None:
    class Record(peewee.Model):
        uid = peewee.TextField(primary_key=True)
        namespace = peewee.TextField()
        workload = peewee.TextField()
        job_kind = peewee.TextField()
        job_name = peewee.TextField()
        submitter = peewee.TextField()
        local_queue = peewee.TextField()
        cluster_queue = peewee.TextField()
        state = peewee.TextField()
        nodes = peewee.TextField()
        submitted = peewee.BigIntegerField()
        ended = peewee.DoubleField(null=True)
        final = peewee.BooleanField()
        version = peewee.BigIntegerField()
        seen_at = peewee.DoubleField()
        record = peewee.TextField()

        class Meta:
            database, table_name, legacy_table_names = db, "sluice_records", False
            indexes = (
                (("submitted", "uid"), False),
                (("namespace", "submitted", "uid"), False),
                (("final", "ended"), False),
            )

    class Gap(peewee.Model):
        since = peewee.DoubleField(primary_key=True)
        until = peewee.DoubleField()
        records = peewee.BigIntegerField()

        class Meta:
            database, table_name = db, "sluice_gaps"

    class Heartbeat(peewee.Model):
        at = peewee.DoubleField(primary_key=True)

        class Meta:
            database, table_name = db, "sluice_heartbeat"

    db.create_tables([Record, Gap, Heartbeat])
