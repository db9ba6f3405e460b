"""Who has used what: the stored totals, plus the use that is not stored yet.

Each stored shard says up to which moment it has counted. Each replica knows when every charge began and ended, and
adds only what lies after that moment. So it does not matter who wrote a shard, or whether a write's reply arrived.

Read totals.py first. meter.py tells it when charges change, and shards.py is the stored form.
"""
