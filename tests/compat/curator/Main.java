import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import org.apache.curator.framework.CuratorFramework;

/** Takes servers and the names of recipes, and runs them all at once as its input says. */
public class Main {
    private static final int STEPS = 10;

    public static void main(String[] args) throws Exception {
        var recipes = new TreeMap<String, Recipe>();
        for (String name : args[1].split(",")) {
            recipes.put(name, named(name));
        }
        System.out.println(CuratorFramework.class.getProtectionDomain().getCodeSource());
        together(recipes, (name, recipe) -> recipe.guarded(() -> recipe.start(args[0], name)));
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            switch (line) {
                case "progress" ->
                    together(recipes, (name, one) -> one.guarded(() -> one.awaitSteps(STEPS)));
                case "finish" -> {
                    together(recipes, (name, recipe) -> recipe.guarded(recipe::finish));
                    recipes.forEach(Main::report);
                }
                default -> throw new IllegalArgumentException(line);
            }
            System.out.println("done " + line);
        }
        System.exit(0);
    }

    private static Recipe named(String name) {
        return switch (name) {
            case "mutex" -> new Locks.Mutex();
            case "read-write-lock" -> new Locks.ReadWrite();
            case "semaphore" -> new Locks.Semaphore();
            case "leader-latch" -> new Locks.Latch();
            case "leader-selector" -> new Locks.Selector();
            case "curator-cache" -> new Caches.Persistent();
            case "tree-cache" -> new Caches.Tree();
            case "path-children-cache" -> new Caches.Children();
            case "node-cache" -> new Caches.Node();
            case "service-discovery" -> new Discovery();
            case "queue" -> new Queues.Plain();
            case "priority-queue" -> new Queues.Priority();
            case "barrier" -> new Barriers.Single();
            case "double-barrier" -> new Barriers.Twofold();
            case "atomic-long" -> new Counters.Atomic();
            case "shared-count" -> new Counters.Shared();
            default -> throw new IllegalArgumentException(name);
        };
    }

    private static void together(Map<String, Recipe> recipes, BiConsumer<String, Recipe> action)
            throws InterruptedException {
        var threads = recipes.entrySet().stream()
                .map(entry -> new Thread(() -> action.accept(entry.getKey(), entry.getValue())))
                .toList();
        threads.forEach(Thread::start);
        for (var thread : threads) {
            thread.join();
        }
    }

    private static void report(String name, Recipe recipe) {
        var failure = recipe.failure.get();
        if (failure != null) {
            failure.printStackTrace(System.out);
        }
        var verdict = failure == null ? "passed " + recipe.summary() : "failed " + failure;
        System.out.println("result " + name + " " + verdict);
    }
}
