"""Hosts in network namespaces around one bridge, and the packets that they drop."""

from shell import run

CLIENT_NUMBERS = range(101, 121)


def address(number):
    """In a range that is reserved for examples, and here leads only to the bridge."""
    return f"192.0.2.{number}"


class Network:
    """Each server has a namespace. Each client has an address on the bridge, in this namespace."""

    def __enter__(self):
        self._hosts = []
        run("ip link add name switch address 02:00:00:00:00:01 up type bridge")
        for number in CLIENT_NUMBERS:
            run(f"ip address add {address(number)}/24 dev switch")
        return self

    def __exit__(self, *_):
        self.drop([])
        for number in self._hosts:
            run(f"ip link delete port{number}")
            run(f"ip netns delete host{number}")
        run("ip link delete switch")

    def add_host(self, number):
        """Returns the words that run a command on it."""
        run(f"ip netns add host{number}")
        run(f"ip link add port{number} up master switch type veth peer eth0 netns host{number}")
        self._hosts.append(number)
        setup = f"address add {address(number)}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
        run(f"ip -netns host{number} -batch -", stdin=setup)
        return _enter(number).split()

    def drop(self, routes):
        """From now on exactly these (source, destination) pairs lose their packets."""
        rules = "".join(f"ip saddr {source} ip daddr {to} drop\n" for source, to in routes)
        # On arrival, since a sender would learn of a drop on its own host.
        chain = f"chain arrivals {{\ntype filter hook input priority 0\n{rules}}}"
        script = f"table ip faults\ndelete table ip faults\ntable ip faults {{\n{chain}\n}}\n"
        for prefix in ("", *map(_enter, self._hosts)):
            run(f"{prefix} nft --file -", stdin=script)


def both_ways(these, those):
    return [route for a in these for b in those for route in ((a, b), (b, a))]


def _enter(number):
    return f"nsenter --net=/run/netns/host{number}"
