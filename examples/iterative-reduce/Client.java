import corona.api.ApplicationSpec;
import corona.api.ApplicationState;
import corona.api.Node;
import corona.api.Report;
import corona.common.File;
import corona.common.LaunchSpec;
import corona.common.Resources;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** Fits a linear model to a CSV file on a corona cluster: Client JAR CSV [ROUNDS [PAUSE_MS]]. */
final class Client {
  static final String JAR_PATH = "program.jar";
  private static final int MAX_WORKERS = 8;

  static List<File> uploadFiles(Cluster cluster, Path jar, Path csv) throws Exception {
    return List.of(
        new File().setPath(JAR_PATH).setSha256(cluster.uploadFile(Files.readAllBytes(jar))),
        new File().setPath(Worker.DATA_PATH).setSha256(cluster.uploadFile(Files.readAllBytes(csv))));
  }

  /** Returns a spec that runs a main class of the JAR. Nodes need Java and libthrift at the same paths as this host. */
  static LaunchSpec buildLaunchSpec(List<File> files, String... classAndArgs) {
    var argv = new ArrayList<>(List.of(
        Path.of(System.getProperty("java.home"), "bin", "java").toString(), "-Xmx256m", "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1", "-cp", JAR_PATH + ":" + System.getProperty("java.class.path")));
    argv.addAll(List.of(classAndArgs));
    return new LaunchSpec().setArgv(argv).setFiles(files);
  }

  public static void main(String[] args) throws Exception {
    if (args.length < 2) {
      System.err.println("usage: Client JAR CSV [ROUNDS [PAUSE_MS]]");
      System.exit(2);
    }
    var cluster = new Cluster();
    long totalFreeCpus = 0;
    for (Node node : cluster.callContainers(client -> client.listNodes())) {
      long freeCpus = node.usable ? node.capacity.cpus - node.used.cpus : 0;
      System.err.println("node " + node.name + " has " + freeCpus + " CPUs free");
      totalFreeCpus += freeCpus;
    }
    Path csv = Path.of(args[1]);
    long workerCount = Math.max(1, Math.min(totalFreeCpus - 1, Math.min(MAX_WORKERS, Worker.readLines(csv).size())));
    var masterSpec = buildLaunchSpec(uploadFiles(cluster, Path.of(args[0]), csv), "Master").setEnv(List.of(
        "WORKERS=" + workerCount,
        "ROUNDS=" + (args.length > 2 ? args[2] : "20"),
        "PAUSE_MS=" + (args.length > 3 ? args[3] : "0")));
    var spec = new ApplicationSpec().setName("iterative reduce").setSize(new Resources(1, 512)).setMaster(masterSpec);
    String applicationId = cluster.callContainers(client -> client.submitApplication(spec));
    System.err.println("application " + applicationId + " with " + workerCount + " workers");

    for (String lastStatusLine = ""; ; Thread.sleep(200)) {
      Report report = cluster.callContainers(client -> client.getReport(applicationId));
      if (report.endedAt != 0) {
        System.out.println(report.state + ": " + report.diagnostics);
        System.exit(report.state == ApplicationState.SUCCEEDED ? 0 : 1);
      }
      String statusLine = String.format("%s %.0f%% %s", report.state, 100 * report.progress, report.waitingFor);
      if (!statusLine.equals(lastStatusLine)) {
        System.err.println(statusLine);
        lastStatusLine = statusLine;
      }
    }
  }
}
