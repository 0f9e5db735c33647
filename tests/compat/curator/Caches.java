import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.NodeCache;
import org.apache.curator.framework.recipes.cache.PathChildrenCache;
import org.apache.curator.framework.recipes.cache.TreeCache;

/** Every client's cache must come to hold exactly what was written. */
@SuppressWarnings("deprecation")
abstract class Caches extends Recipe {
    final Map<String, String> written = new ConcurrentHashMap<>();
    private final List<Supplier<Collection<ChildData>>> caches = new ArrayList<>();

    /** Starts a cache, and gives the way to list the nodes in it that the workers write. */
    abstract Supplier<Collection<ChildData>> open(CuratorFramework client) throws Exception;

    @Override
    void prepare() throws Exception {
        for (var client : clients) {
            client.create().idempotent().forPath(path);
            caches.add(open(client));
        }
    }

    /** A node is soon left alone for good, so that no later event makes up for a missed one. */
    @Override
    void step(int worker, int number) throws Exception {
        var client = clients.get(worker);
        var prefix = path + "/" + worker + "-";
        client.create().idempotent().forPath(prefix + number, "created".getBytes());
        written.put(prefix + number, "created");
        var previous = prefix + (number - 1);
        if (number % 3 == 1) {
            set(client, previous, "changed");
        } else if (number % 3 == 2) {
            client.delete().idempotent().forPath(previous);
            written.remove(previous);
        }
    }

    final void set(CuratorFramework client, String node, String data) throws Exception {
        client.setData().forPath(node, data.getBytes());
        written.put(node, data);
    }

    @Override
    void verify() throws Exception {
        for (var cache : caches) {
            eventually("a cache converges", () -> written.equals(cache.get().stream()
                    .collect(Collectors.toMap(ChildData::getPath, n -> new String(n.getData())))));
        }
    }

    static class Persistent extends Caches {
        @Override
        Supplier<Collection<ChildData>> open(CuratorFramework client) {
            var cache = CuratorCache.build(client, path);
            cache.start();
            return () -> cache.stream().filter(node -> !node.getPath().equals(path)).toList();
        }
    }

    static class Tree extends Caches {
        @Override
        Supplier<Collection<ChildData>> open(CuratorFramework client) throws Exception {
            var cache = new TreeCache(client, path).start();
            return () -> cache.getCurrentChildren(path).values();
        }
    }

    static class Children extends Caches {
        @Override
        Supplier<Collection<ChildData>> open(CuratorFramework client) throws Exception {
            var cache = new PathChildrenCache(client, path, true);
            cache.start();
            return cache::getCurrentData;
        }
    }

    static class Node extends Caches {
        @Override
        Supplier<Collection<ChildData>> open(CuratorFramework client) throws Exception {
            var cache = new NodeCache(client, path);
            cache.start(true);
            return () -> List.of(cache.getCurrentData());
        }

        /** With one node a later write would hide a missed one, so each must reach every cache. */
        @Override
        void step(int worker, int number) throws Exception {
            inTurn(() -> {
                set(clients.get(worker), path, worker + "-" + number);
                verify();
            });
        }
    }
}
