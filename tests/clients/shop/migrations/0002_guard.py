from django.db import migrations

GUARD = """
    alter table shop_order add observed_at timestamptz not null default now();
    select freshness.guard('shop_order', key => '{ref}', version => 'version', tombstone => 'deleted_at',
                           fields => '{"price": ["state"]}');
"""


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [migrations.RunSQL(GUARD)]
