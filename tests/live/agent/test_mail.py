from testbed.live.agent.mail import SIGNAL, PipeMail


def test_notes_beyond_a_pipes_room_wait_their_turn_and_none_blocks_the_sender():
    mail, count = PipeMail(["h1", "h2"]), 50_000
    for token in range(count):
        mail.post("h2", SIGNAL, 2**62 + token)
    assert not mail.flush()
    tokens = []
    while len(tokens) < count:
        tokens += [note.token - 2**62 for note in mail.collect("h2")]
        mail.flush()
    assert tokens == list(range(count))
