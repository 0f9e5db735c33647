import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.ZKClientConfig;

/** Works named sessions of ZooKeeper's Java client, each with settings of its own, line by line. */
public class Sessions {
    private static final int SESSION_MILLIS = 30_000;
    private static final Map<String, ZooKeeper> SESSIONS = new HashMap<>();
    private static CompletableFuture<WatchedEvent> event;

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var words = line.split("\t");
            String answer;
            try {
                answer = run(words[0], words[1], Arrays.copyOfRange(words, 2, words.length));
            } catch (KeeperException error) {
                answer = error.code().name();
            }
            System.out.println("answer " + answer);
        }
        System.exit(0);
    }

    private static String run(String name, String verb, String[] args) throws Exception {
        var session = SESSIONS.get(name);
        switch (verb) {
            case "open" -> SESSIONS.put(name, open(args));
            case "close" -> SESSIONS.remove(name).close();
            case "create" -> session.create(
                    args[0], new byte[0], ZooDefs.Ids.CREATOR_ALL_ACL, CreateMode.EPHEMERAL);
            case "set" -> session.setData(args[0], args[1].getBytes(), -1);
            case "get" -> {
                session.sync(args[0]);
                return new String(session.getData(args[0], false, null));
            }
            case "watch" -> {
                event = new CompletableFuture<>();
                session.exists(args[0], event::complete);
            }
            case "event" -> {
                return event.get(SESSION_MILLIS, TimeUnit.MILLISECONDS).getType().name();
            }
            case "acl" -> {
                return session.getACL(args[0], null).stream()
                        .map(entry -> entry.getId().getScheme() + ":" + entry.getId().getId())
                        .collect(Collectors.joining("\t"));
            }
            case "whoami" -> {
                // Unlike this request, whoAmI reports no failure.
                session.exists("/", false);
                return session.whoAmI().stream()
                        .map(identity -> identity.getAuthScheme() + ":" + identity.getUser())
                        .sorted()
                        .collect(Collectors.joining("\t"));
            }
            default -> throw new IllegalArgumentException(verb);
        }
        return "OK";
    }

    /** Takes the servers, and then any number of `key=value`. */
    private static ZooKeeper open(String[] args) throws Exception {
        var config = new ZKClientConfig();
        for (var setting : Arrays.copyOfRange(args, 1, args.length)) {
            var sides = setting.split("=", 2);
            config.setProperty("zookeeper." + sides[0], sides[1]);
        }
        return new ZooKeeper(args[0], SESSION_MILLIS, ignored -> {}, config);
    }
}
