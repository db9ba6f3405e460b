"""The node model, and the placement of gangs on it.

`NodeModel` holds the nodes and their occupants, each under a key that the caller chooses:

    model.set_node(name, Node(...) | None)
    model.occupy(key, Occupant(node, shape))    a bound pod, a planned pod or a booking; replaces that key
    model.vacate(key)
    model.occupant(key), model.state(node).occupants, model.state(node).free(resource), model.states()
    model.what_if()                             a cheap, independent copy; `evict(key)` takes a victim from it

A bound pod's key is its UID. Give a planned pod the same key, and binding replaces the plan with the fact,
so the pod never counts twice. Where the pod does not exist yet, use any other key, and vacate that when it
comes.

Placement never changes the model. To keep a plan, occupy its nodes with `effective_shape(demand)`.

    place(model, demands) -> Plan | Refusal             a `Demand` is a pod set in its flavors
    find_plan(model, demands) -> Plan | None            the same, without the cost of explaining
    fits_when_empty(model, demands)                     whether any waiting or preemption could help
    Clearing(model, demands).clear(candidates)          a minimal set to evict; `plan()` is the plan after that
    unseated(model, demands, plan.nodes)                the ranks whose node would no longer take them
    replace_nodes(model, demands, plan.nodes, failed)   moves only the ranks that lost their node
    room_version(model, ...)                            retry a refused gang only when this has changed

`Plan.nodes[demand][rank]` is a node's name. Once pinned there, the pods can be bound in any order. If
`Plan.unjudged[demand]` is not empty, report it and do not pin that demand's pods. Equal facts give equal
plans, in whatever order they came. Packing is a heuristic: a tight gang of many different shapes may be
refused although some arrangement exists.

To play the future forward, `evict` from a what-if what will have ended. A reservation is a plan that occupies
such a what-if. Copies share their caches, so keep a model and its copies on one thread.
"""
