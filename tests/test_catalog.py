"""Rules that hold for every object of the extension."""

from pathlib import Path


def test_every_object_has_a_comment(shared_db):
    uncommented = """
        select pg_describe_object(d.classid, d.objid, 0)
        from pg_depend d join pg_extension e on e.oid = d.refobjid and e.extname = 'pg_freshness'
        where d.deptype = 'e'
        and not exists (select from pg_description c where c.classoid = d.classid and c.objoid = d.objid)
        and not exists (select from pg_type t where d.classid = 'pg_type'::regclass and t.oid = d.objid
                        and (t.typcategory = 'A' or t.typrelid in (select oid from pg_class where relkind <> 'c')))
    """
    assert shared_db.column(uncommented) == []


def test_no_function_can_be_diverted_by_search_path(shared_db):
    open_to_it = """
        select p.oid::regprocedure::text from pg_proc p join pg_language l on l.oid = p.prolang
        where p.pronamespace in ('freshness'::regnamespace, 'freshness_internal'::regnamespace)
          and (p.prosecdef or l.lanname = 'plpgsql' or l.lanname = 'sql' and p.prosqlbody is null)
          and not coalesce('search_path=pg_catalog, pg_temp' = any (p.proconfig), false)
    """
    assert shared_db.column(open_to_it) == []


def test_the_public_objects_are_those_listed(shared_db):
    """What is internal and yet in schema freshness is there because users' dumps name it."""
    objects = """
        select distinct o.type || ' ' || split_part(substr(o.identity, 11), '(', 1)
               || case when c.description like 'internal:%' then ' (internal)' else '' end
        from pg_depend d join pg_extension e on e.oid = d.refobjid and e.extname = 'pg_freshness'
        join pg_description c on (c.classoid, c.objoid, c.objsubid) = (d.classid, d.objid, 0),
        pg_identify_object(d.classid, d.objid, 0) o
        where d.deptype = 'e' and o.schema = 'freshness' and o.type not in ('table', 'sequence')
    """
    listed = Path(__file__).with_name("public_objects.txt").read_text().splitlines()
    assert sorted(shared_db.column(objects)) == listed
