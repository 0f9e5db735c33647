import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.x.discovery.ServiceCache;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.ServiceType;

/** Instances come and go, and every client must find exactly those that remain. */
class Discovery extends Recipe {
    private static final String SERVICE = "service";

    private final List<ServiceDiscovery<Void>> registries = new ArrayList<>();
    private final List<ServiceCache<Void>> caches = new ArrayList<>();
    private final Set<String> registered = ConcurrentHashMap.newKeySet();

    private ServiceDiscovery<Void> registry(CuratorFramework client) {
        return ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath(path).build();
    }

    @Override
    void prepare() throws Exception {
        for (var client : clients) {
            var registry = registry(client);
            registry.start();
            registries.add(registry);
            var cache = registry.serviceCacheBuilder().name(SERVICE).build();
            cache.start();
            caches.add(cache);
        }
    }

    @Override
    void step(int worker, int number) throws Exception {
        var id = worker + "-" + number;
        var instance = new ServiceInstance<Void>(
                SERVICE, id, "127.0.0.1", 1, null, null, 0, ServiceType.DYNAMIC, null);
        if (number % 4 == 0) {
            registries.get(worker).registerService(instance);
            registered.add(id);
        } else {
            // A started registry registers everything again when it reconnects, which can bring
            // back an instance that is just being withdrawn.
            var unstarted = registry(clients.get(worker));
            unstarted.registerService(instance);
            unstarted.unregisterService(instance);
        }
    }

    @Override
    void verify() throws Exception {
        converge(0);
        clients.get(0).close();
        check(registered.removeIf(id -> id.startsWith("0-")), "the closed client had no instance");
        converge(1);
    }

    private void converge(int firstWorker) throws Exception {
        for (int worker = firstWorker; worker < WORKERS; worker++) {
            var registry = registries.get(worker);
            var cache = caches.get(worker);
            eventually("a query is right", () -> isRight(registry.queryForInstances(SERVICE)));
            eventually("a cache converges", () -> isRight(cache.getInstances()));
        }
    }

    private boolean isRight(Collection<ServiceInstance<Void>> found) {
        var ids = found.stream().map(ServiceInstance::getId).collect(Collectors.toSet());
        return ids.equals(registered);
    }
}
