"""No user can read, change or delete another user's private memories."""

from tests.memory.people import contents, fact

SAVES = (
    "memory.save_semantic(label='pin', text={text!r}{more})",
    "memory.save_episode(title='pin', content={text!r}, session_id='shared-name'{more})",
    "memory.save_taxonomic(domain='vault', term='pin', definition={text!r}, visibility='private'{more})",
    "memory.save_procedure(procedure='pin', description='d', content={text!r}, update_existing=True{more})",
)
READS = (
    "memory.search_semantic('pin'{more})",
    "memory.get_semantic('pin'{more})",
    "memory.search_episodes('pin', session_id='shared-name'{more})",
    "memory.list_episodes(session_id='shared-name'{more})",
    "memory.search_taxonomic('pin'{more})",
    "memory.get_taxonomic_term('vault', 'pin'{more})",
    "memory.discover_procedures('pin'{more})",
    "memory.get_procedure('pin'{more})",
    "memory.search('pin'{more})",
    "memory.build_context('pin', session_id='shared-name'{more}).formatted_context",
)


def each_of(calls, text="", **more):
    return [
        call.format(text=text, more="".join(f", {key}={value!r}" for key, value in more.items()))
        for call in calls
    ]


def test_no_method_reads_another_users_private_memory(ann, bob, nobody):
    ann(*each_of(SAVES, "4417"))
    assert all("4417" in str(found) for found in ann(*each_of(READS, user_id=ann.id)))
    assert ann("memory.list_domains()") == ["vault"]
    for other in (bob, nobody):
        for visibility in (None, "private", "org"):
            assert not any(
                other(*each_of(READS, visibility=visibility), f"memory.list_domains({visibility!r})")
            )


def test_two_users_in_one_partition_are_still_kept_apart(stack, ann, bob):
    ann(*each_of(SAVES, "4417"))
    bob(fact("own", "thing"))
    stack.sql(
        "UPDATE memories SET shelf = (SELECT shelf FROM memories WHERE user_id = ?) WHERE user_id = ?",
        bob.id,
        ann.id,
    )
    # A search would give bob's own memory even with no match.
    assert bob("memory.forget_user().deleted") == 1
    assert not any(bob(*each_of(READS), "memory.list_domains()"))


def test_no_method_overwrites_or_deletes_another_users_memory(ann, bob, nobody):
    *private, shared = ann(*each_of(SAVES, "4417"), fact("motto", "Be kind.", visibility="org"))
    before = ann.owned()
    for other in (bob, nobody):
        other(*each_of(SAVES, "0000"), fact("motto", "Be quick.", visibility="org"))
        *unseen, refused, _ = other(
            *(f"memory.delete({each['id']!r}).deleted" for each in (*private, shared)), "memory.forget_user()"
        )
        assert unseen == [0] * 4
        assert refused.startswith("PermissionError")
    assert ann.owned() == before


def test_naming_another_user_is_an_error(ann, bob, nobody):
    for other, cause in ((bob, f"is for {bob.id!r}"), (nobody, "has no user")):
        assert set(other(*each_of((*SAVES, *READS), "0000", user_id=ann.id))) == {
            f"PermissionError: app.memory: user_id is {ann.id!r}, but the running request {cause}. "
            "Leave user_id out."
        }
    assert ann.owned() == bob.owned() == []


def test_the_user_comes_from_the_execution_whatever_the_pod_believes(ann, bob):
    ann(fact("pin", "4417"))
    request = "__import__('agentengine_adapter.request').request.current_request.get()"
    pretend = f"object.__setattr__({request}, 'user_id', {ann.id!r})"
    assert bob(pretend, f"{request}.user_id", "memory.search('pin')") == [None, ann.id, []]


def test_without_a_user_there_is_only_what_the_project_shares(stack, ann, nobody):
    private, shared, found = nobody(
        fact("hours", "Secretly shut."),
        fact("hours", "Open at nine.", visibility="org"),
        "memory.search('hours')",
    )
    assert (private["acknowledged"], shared["acknowledged"]) == (False, True)
    assert contents(found) == contents(ann("memory.search('hours')")) == ["Open at nine."]
    assert stack.sql("SELECT visibility FROM memories WHERE user_id = ''") == [("org",)]


def test_visibility_narrows_a_read_and_ones_own_fact_comes_first(ann, bob):
    ann(fact("desk", "Mine."))
    bob(fact("desk", "Ours.", visibility="org"))
    own, shared, private = ann(
        "memory.get_semantic('desk').text",
        "memory.get_semantic('desk', visibility='org').text",
        "memory.search('desk', visibility='private')",
    )
    assert (own, shared, contents(private)) == ("Mine.", "Ours.", ["Mine."])

    assert contents(bob(fact("desk", "Taken back."), "memory.search('desk')")[1]) == ["Taken back."]
    assert contents(ann("memory.search('desk')")) == ["Mine."]
