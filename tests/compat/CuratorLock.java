import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/** Takes servers and a path, and works Curator's mutex there as the lines of its input say. */
public class CuratorLock {
    public static void main(String[] args) throws Exception {
        try (var client = CuratorFrameworkFactory.newClient(args[0], new RetryForever(100))) {
            client.start();
            var mutex = new InterProcessMutex(client, args[1]);
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                switch (line) {
                    case "acquire" -> mutex.acquire();
                    case "release" -> mutex.release();
                    case "try" -> line += " " + mutex.acquire(0, TimeUnit.SECONDS);
                    default -> throw new IllegalArgumentException(line);
                }
                System.out.println("done " + line);
            }
        }
    }
}
