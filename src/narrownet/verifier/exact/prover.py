class Unproved(Exception):
    pass


def prove(search, sink, budget):
    raise Unproved
