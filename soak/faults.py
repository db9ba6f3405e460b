"""What goes wrong. Each fault blocks until it is over."""

import asyncio
import contextlib
import itertools
import random
import signal
import time

from sluice.errors import UserError
from sluice.tools.sandbox.controlplane import NAMESPACE
from soak.cluster import LEASE_SECONDS
from soak.states import ADMISSION

_USAGE_ROUND = 5  # seconds within which a leader stores usage
_BUSY = ("pods", "workloads", "jobs", "podgroups")
_WRITES = [("POST", "workloads"), ("DELETE", "workloads"), ("DELETE", "pods")]
_WRITES += [("PATCH", f"{kind}{part}") for kind in ("pods", "workloads", "jobs") for part in ("", "/status")]
# The costly ones come once in a round, and the others twice.
_ONCE = ("restart_api_server", "restart_etcd", "long_outage", "silent_watch", "freeze", "cut_off", "kill")
_ONCE += ("terminate", "late_writes", "delete_namespace", "renew_certificate", "lost_event", "replace_node")
_ONCE += ("kill_before_status", "lagging_standby", "stop_database")
_TWICE = ("conflicts", "throttling", "server_errors", "lost_replies", "expired_watch", "expired_pages")
_TWICE += ("broken_watch", "rotate_token", "recreate", "refuse_patch", "fill_resource_quota")
_TWICE += ("single_errors", "inject_sidecars")
KINDS = (*_ONCE, *_TWICE)


def schedule(seed, count, only=None):
    """A run of 29 or more has every kind. Those in `only` come in turns instead."""
    if only:
        return list(itertools.islice(itertools.cycle(only), count))
    chance, names = random.Random(seed), []
    while len(names) < count:
        for part in (list(KINDS), list(_TWICE), list(_TWICE)):
            chance.shuffle(part)
            names += part
    return names[:count]


class Faults:
    """The first replica is never restarted, so that a leak in it shows."""

    def __init__(self, rig, database, history, user_faults, loop):
        self._rig, self._database, self._history = rig, database, history
        self._user_faults, self._loop = user_faults, loop
        self._mortal = rig.replicas[1]
        self.pending = []  # the faults that users cause go on beside the others

    def inject(self, name):
        if fault := getattr(self._user_faults, name, None):
            self.pending.append(asyncio.run_coroutine_threadsafe(fault(), self._loop))
        else:
            getattr(self, name)()

    def _await(self, found, what):
        deadline = time.monotonic() + 180
        while not (result := found()):
            if time.monotonic() > deadline:
                raise UserError(f"no {what} after 180 s")
            time.sleep(0.2)
        return result

    def _leader(self):
        return self._await(self._rig.leader, "leader")

    def _settled_leader(self):
        """Waits until there is a standby again. A fault that follows straight on another would hit both replicas."""

        def settled():
            leader, recently = self._leader(), time.monotonic() - _USAGE_ROUND
            return self._rig.other(leader).follows and leader.has_stored_usage(recently) and leader

        return self._await(settled, "standby")

    def _succession(self, old):
        self._await(lambda: self._rig.other(old).leads, "new leader")

    @contextlib.contextmanager
    def _switched(self, switch, value):
        for replica in self._rig.replicas:
            setattr(replica.proxy, switch, value)
        yield
        for replica in self._rig.replicas:
            setattr(replica.proxy, switch, None)

    def _for_a_while(self, switch, value):
        self._leader()
        with self._switched(switch, value):
            time.sleep(1.5)

    def conflicts(self):
        self._for_a_while("refusing", 409)

    def throttling(self):
        self._for_a_while("refusing", 429)

    def server_errors(self):
        self._for_a_while("refusing", 503)

    def lost_replies(self):
        self._for_a_while("losing_replies", True)

    def single_errors(self):
        """The next write of each kind fails, whenever it comes, and those around it succeed."""
        self._leader().proxy.failing_once = set(_WRITES)

    def expired_watch(self):
        proxy = self._leader().proxy
        watches = proxy.watching(*_BUSY)
        for watch in watches:
            watch.mute = True
        time.sleep(1)  # deletions fall in the gap
        proxy.end(watches, 410)

    def expired_pages(self):
        with self._switched("expiring_pages", True):
            self.broken_watch()
            time.sleep(1)

    def broken_watch(self):
        for replica in self._rig.replicas:
            replica.proxy.end(replica.proxy.watching(*_BUSY), 500)

    def silent_watch(self):
        for watch in self._leader().proxy.watching("workloads", "jobs", "podgroups"):
            watch.mute = True

    def lost_event(self):
        self._leader().proxy.lose = b'"type":"DELETED"'

    def rotate_token(self):
        for replica in self._rig.replicas:
            replica.rotate_token()

    def renew_certificate(self):
        patch = ["--type=merge", '--patch={"data": null}']
        self._rig.plane.kubectl("patch", "secret", "sluice-webhook-cert", f"--namespace={NAMESPACE}", *patch)

    def freeze(self):
        with (leader := self._settled_leader()).frozen():
            self._succession(leader)

    def cut_off(self):
        (leader := self._settled_leader()).proxy.cut(True)
        self._succession(leader)
        leader.proxy.cut(False)

    def late_writes(self):
        """A leader's admissions arrive after its successor has handed out the same quota."""
        proxy = self._settled_leader().proxy
        proxy.holding = lambda _, body: b'"podSetAssignments"' in body or ADMISSION.encode() in body
        time.sleep(1)
        self.freeze()
        time.sleep(1)
        proxy.holding = None

    def long_outage(self):
        self._settled_leader()
        for replica in self._rig.replicas:
            replica.proxy.cut(True)
        time.sleep(LEASE_SECONDS + 1)
        for replica in self._rig.replicas:
            replica.proxy.cut(False)

    def _let_mortal_lead(self):
        for _ in range(10):
            if self._settled_leader() is self._mortal:
                return
            self.cut_off()
        raise UserError("the first replica still says that it leads, after it was cut off ten times")

    def _replace_leader(self, how):
        self._let_mortal_lead()
        status = self._mortal.stop(how)
        if how == signal.SIGTERM and status != 0:
            raise UserError(f"SIGTERM ended a replica with status {status}")
        self._mortal.start()

    def kill(self):
        self._replace_leader(signal.SIGKILL)

    def terminate(self):
        self._replace_leader(signal.SIGTERM)

    def kill_before_status(self):
        """The leader has started work whose Workloads have no status yet. Some of those writes arrive late."""
        self._let_mortal_lead()
        proxy = self._mortal.proxy
        proxy.holding = lambda path, _: "/workloads/" in path and path.endswith("/status")
        time.sleep(2)
        self._mortal.stop(signal.SIGKILL)
        self._mortal.start()
        self._leader()
        proxy.losing_held, proxy.holding = True, None
        self._await(lambda: not proxy.held, "end to the held writes")
        proxy.losing_held = False

    def lagging_standby(self):
        """The standby gets the Lease before its watches have brought the dead leader's last writes."""
        self._let_mortal_lead()
        proxy, failovers = self._rig.other(self._mortal).proxy, self._history.failovers
        proxy.lag(True)
        before = len(failovers)
        time.sleep(2)
        self._mortal.stop(signal.SIGKILL)
        time.sleep(LEASE_SECONDS - 2)
        proxy.lagging = False  # The open watches go on lagging, and it must find that out.
        self._await(lambda: len(failovers) > before, "failover")
        self._mortal.launch()
        time.sleep(3)
        proxy.lag(False)
        self._mortal.await_ready()

    def stop_database(self):
        self._database.stop()
        time.sleep(2)
        self._database.start()

    def restart_api_server(self):
        # A starting API server lists its CRDs late, and a namespace that is emptied just then can lose its
        # custom objects for good. That is not Sluice's to clean up, so the two faults do not overlap.
        self._await(lambda: all(future.done() for future in self.pending), "end to the users' faults")
        self._settled_leader()
        self._rig.restart_api_server()

    def restart_etcd(self):
        self._settled_leader()
        self._rig.plane.supervisor.stop("etcd")  # a kill would lose data: the sandbox's etcd does not sync
        self._rig.plane.start_etcd()
        self._await(self._stores, "etcd")

    def _stores(self):
        with contextlib.suppress(UserError):
            return self._rig.plane.kubectl("get", "--raw=/readyz/etcd")
        return None
