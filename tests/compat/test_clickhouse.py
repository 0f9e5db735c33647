"""Debian's ClickHouse replicates a table while the ensemble's leader is killed, twice."""

import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count
from threading import Event

import servers
from servers import HOST, wait_until

CONFIG = """<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>{host}</listen_host>
  <http_port>{port}</http_port>
  <tcp_port>{native_port}</tcp_port>
  <interserver_http_host>{host}</interserver_http_host>
  <interserver_http_port>{peer_port}</interserver_http_port>
  <path>{directory}/</path>
  <mark_cache_size>1000000</mark_cache_size>
  <timezone>UTC</timezone>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users><default>
    <password/><profile>default</profile><quota>default</quota>
    <networks><ip>{host}</ip></networks>
  </default></users>
  <zookeeper>{nodes}</zookeeper>
</yandex>
"""
TABLE = (
    "create table rows (n UInt64) engine = ReplicatedMergeTree('/clickhouse/rows', '{}') order by n"
)
BLOCK_ROWS = 10
BLOCKS_PER_PHASE = 20


class Replica:
    def __init__(self, directory, ensemble):
        directory.mkdir()
        self.name = directory.name
        ports = dict(zip(("port", "native_port", "peer_port"), servers.free_ports(3), strict=True))
        self._port = ports["port"]
        nodes = "".join(
            f"<node><host>{s.host}</host><port>{s.port}</port></node>" for s in ensemble
        )
        config = directory / "config.xml"
        config.write_text(CONFIG.format(host=HOST, directory=directory, nodes=nodes, **ports))
        self._log = directory / "log.txt"
        with self._log.open("w") as log:
            command = ["/usr/sbin/clickhouse-server", f"--config-file={config}"]
            self._process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)

    def sql(self, statement):
        """The words of the result, or None if the statement failed."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://{HOST}:{self._port}/", statement.encode(), 60) as response:
                return response.read().decode().split()
        except OSError:
            return None

    def insist(self, statement):
        wait_until(lambda: self.sql(statement) is not None, pause=0.2)

    def committed_rows(self):
        """For five minutes, ClickHouse also shows a part whose commit it sent in vain."""
        path = f"/clickhouse/rows/replicas/{self.name}/parts"
        registered = f"select name from system.zookeeper where path = '{path}'"
        return self.sql(f"select n from rows where _part in ({registered}) order by n")

    def close(self):
        self._process.kill()
        self._process.wait()
        print(self._log.read_text()[-3000:])


def test_replicas_agree_after_leader_kills(tmp_path):
    with ExitStack() as stack:
        ensemble = stack.enter_context(servers.running(servers.subject(), 3, tmp_path))

        def replica(name):
            started = stack.enter_context(closing(Replica(tmp_path / name, ensemble)))
            started.insist(TABLE.format(name))
            return started

        replicas = [replica("a"), replica("b")]
        inserted = {one: [] for one in replicas}
        blocks, stop = count(step=BLOCK_ROWS), Event()

        def write(one):
            while not stop.is_set():
                first = next(blocks)
                rows = range(first, first + BLOCK_ROWS)
                # A block that is sent again is recognised by its hash, kept in the ensemble.
                one.insist(f"insert into rows values {','.join(f'({n})' for n in rows)}")
                inserted[one] += rows
                time.sleep(0.05)

        def progress():
            goals = {one: len(inserted[one]) + BLOCKS_PER_PHASE * BLOCK_ROWS for one in replicas}
            wait_until(lambda: all(len(inserted[one]) >= goals[one] for one in replicas), 90)

        with ThreadPoolExecutor(len(replicas)) as pool:
            writers = pool.map(write, replicas)
            try:
                progress()
                for _ in range(2):
                    leader = servers.in_mode(ensemble, "leader")
                    leader.kill()
                    progress()
                    leader.start()
                    leader.wait_until_serving()
            finally:
                stop.set()
            list(writers)

        expected = [str(n) for n in sorted(n for rows in inserted.values() for n in rows)]
        # The newcomer learns from the ensemble which parts there are, and who has them.
        for one in [*replicas, replica("c")]:
            one.insist("system sync replica rows")
            assert one.committed_rows() == expected, one.name
