import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Loads one shard of the data and trains each received model on it: Worker SHARD_INDEX SHARD_COUNT HOST. */
final class Worker {
  static final String DATA_PATH = "data.csv";

  static List<String> readLines(Path csv) throws IOException {
    return Files.readAllLines(csv).stream().filter(line -> !line.isBlank()).toList();
  }

  static double[] parseRow(String line) {
    return Arrays.stream(line.split(",")).mapToDouble(Double::parseDouble).toArray();
  }

  public static void main(String[] args) throws IOException {
    int shardIndex = Integer.parseInt(args[0]);
    int shardCount = Integer.parseInt(args[1]);
    List<String> lines = readLines(Path.of(DATA_PATH));
    double[][] data = IntStream.range(0, lines.size()).filter(i -> i % shardCount == shardIndex)
        .mapToObj(i -> parseRow(lines.get(i))).toArray(double[][]::new);

    int port = Integer.parseInt(System.getenv("CORONA_PORT_TRAIN"));
    try (var listener = new ServerSocket(port, 1, InetAddress.getByName(args[2]))) {
      while (true) {
        try (var socket = listener.accept()) {
          System.out.println("pid " + ProcessHandle.current().pid() + " on " + System.getenv("CORONA_NODE"));
          var in = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
          var out = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
          while (true) {
            Model.readFrom(in, data[0].length).trainEpoch(data).writeTo(out);
          }
        } catch (IOException e) {
          System.out.println("connection to the master closed: " + e);
        }
      }
    }
  }
}
