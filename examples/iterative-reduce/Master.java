import corona.api.AllocateRequest;
import corona.api.AllocateResponse;
import corona.api.ApplicationState;
import corona.api.Ask;
import corona.api.Container;
import corona.api.Grant;
import corona.api.Refusal;
import corona.api.RefusalCode;
import corona.api.Registration;
import corona.api.SessionSpec;
import corona.api.StartRequest;
import corona.common.ExitReason;
import corona.common.File;
import corona.common.Resources;
import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** In each round, sends the model to every worker and averages the trained models that they return. */
final class Master {
  private static final int MAX_FAILURES = 5;
  private static final int WORKER_TIMEOUT_MS = 60_000;

  /** A partition of the data. worker is null until a container starts, and socket is null until it is connected. */
  private static final class Shard {
    Container worker;
    Socket socket;
  }

  private final Cluster cluster = new Cluster();
  private final Registration registration =
      cluster.callContainers(client -> client.registerSession(new SessionSpec()));
  private final List<File> files = Client.uploadFiles(cluster, Path.of(Client.JAR_PATH), Path.of(Worker.DATA_PATH));
  private final List<Shard> shards =
      IntStream.range(0, Integer.parseInt(Cluster.getRequiredEnv("WORKERS"))).mapToObj(i -> new Shard()).toList();
  private final List<Shard> shardsByAskId = new ArrayList<>();
  private AllocateRequest nextRequest = createRequest(0);
  private int failureCount;

  private Master() throws Exception {}

  public static void main(String[] args) throws Exception {
    var master = new Master();
    try {
      int roundCount = Integer.parseInt(Cluster.getRequiredEnv("ROUNDS"));
      master.finishSession(ApplicationState.SUCCEEDED, master.trainModel(roundCount));
    } catch (IllegalStateException e) {
      master.finishSession(ApplicationState.FAILED, e.getMessage());
    }
  }

  private void finishSession(ApplicationState state, String diagnostics) throws Exception {
    cluster.callContainers(client -> {
      client.finishSession(registration.session, state, diagnostics);
      return null;
    });
  }

  private String trainModel(int roundCount) throws Exception {
    registration.survivors.forEach(container -> nextRequest.addToReleases(container.grant));
    shards.forEach(shard -> requestWorker(shard, "all")); // one gang, because a round requires every worker
    int columnCount = Worker.parseRow(Worker.readLines(Path.of(Worker.DATA_PATH)).getFirst()).length;
    var model = new Model(new double[columnCount], 0, 0);
    for (int round = 0; round < roundCount; ) {
      nextRequest.setProgress((double) round / roundCount);
      if (connectWorkers()) {
        Model trainedModel = runRound(model);
        if (trainedModel != null) {
          model = trainedModel;
          round++;
        }
        Thread.sleep(Long.parseLong(Cluster.getRequiredEnv("PAUSE_MS")));
      }
    }
    if (!Double.isFinite(model.squaredError())) {
      throw new IllegalStateException(
          "training diverged (squared error " + model.squaredError() + "): scale the columns to about 1");
    }
    return "weights " + Arrays.toString(model.weights()) + ", mean squared error " + model.squaredError() / model.rowCount()
        + ", workers replaced " + (shardsByAskId.size() - shards.size());
  }

  /** Calls allocate, handles its grants and container exits, and returns whether every shard is connected. */
  private boolean connectWorkers() throws Exception {
    nextRequest.setWaitMs(shards.stream().allMatch(shard -> shard.socket != null) ? 0 : 100);
    AllocateResponse response = cluster.callContainers(client -> client.allocate(nextRequest));
    nextRequest = createRequest(response.responseId);
    for (Grant grant : response.grants) {
      startWorker(shardsByAskId.get(grant.ask), grant);
    }
    for (Container container : response.ended) {
      replaceWorker(container);
    }
    for (Shard shard : shards) {
      if (shard.worker != null && shard.socket == null) {
        shard.socket = dialWorker(shard.worker);
      }
    }
    return shards.stream().allMatch(shard -> shard.socket != null);
  }

  private AllocateRequest createRequest(int responseId) {
    return new AllocateRequest().setSession(registration.session).setResponseId(responseId);
  }

  private void requestWorker(Shard shard, String gang) {
    nextRequest.addToAsks(new Ask().setId(shardsByAskId.size()).setSize(new Resources(1, 512)).setGang(gang));
    shardsByAskId.add(shard);
  }

  private void startWorker(Shard shard, Grant grant) throws Exception {
    String shardIndex = String.valueOf(shards.indexOf(shard));
    var launch = Client.buildLaunchSpec(files, "Worker", shardIndex, String.valueOf(shards.size()), grant.host)
        .setPorts(List.of("train"));
    try {
      shard.worker = cluster.callContainers(
          client -> client.startContainer(new StartRequest(registration.session, grant.id, launch, "worker-" + shardIndex)));
    } catch (Refusal error) {
      if (error.code != RefusalCode.GRANT_GONE) {
        throw error;
      }
      requestWorker(shard, "");
    }
  }

  private void replaceWorker(Container container) throws IOException {
    for (Shard shard : shards) {
      if (shard.worker == null || shard.worker.grant != container.grant) {
        continue;
      }
      ExitReason reason = container.exitStatus.reason;
      if (reason != ExitReason.PREEMPTED && reason != ExitReason.LOST && ++failureCount == MAX_FAILURES) {
        throw new IllegalStateException("worker failures reached the limit of " + MAX_FAILURES
            + "; the last was " + container.name + ": " + container.exitStatus);
      }
      System.out.println("replacing " + container.name + ": " + container.exitStatus);
      closeSocket(shard);
      shard.worker = null;
      requestWorker(shard, "");
    }
  }

  /** Returns a socket connected to worker, or null if worker is not listening yet. */
  private static Socket dialWorker(Container worker) throws IOException {
    var socket = new Socket();
    try {
      socket.connect(new InetSocketAddress(worker.host, worker.ports.get(0)), 1000);
      socket.setSoTimeout(WORKER_TIMEOUT_MS);
      return socket;
    } catch (IOException e) {
      socket.close();
      return null;
    }
  }

  private static void closeSocket(Shard shard) throws IOException {
    if (shard.socket != null) {
      shard.socket.close();
      shard.socket = null;
    }
  }

  /** Returns the averaged model, or null if a worker did not respond, in which case the caller repeats the round. */
  private Model runRound(Model model) throws IOException {
    for (Shard shard : shards) {
      try {
        model.writeTo(new DataOutputStream(new BufferedOutputStream(shard.socket.getOutputStream())));
      } catch (IOException e) {
        shard.socket.close(); // makes the read below fail, which disconnects the shard
      }
    }
    var trainedModels = new ArrayList<Model>();
    for (Shard shard : shards) {
      try {
        var in = new DataInputStream(new BufferedInputStream(shard.socket.getInputStream()));
        trainedModels.add(Model.readFrom(in, model.weights().length));
      } catch (IOException e) {
        closeSocket(shard);
      }
    }
    return trainedModels.size() == shards.size() ? trainedModels.stream().reduce(Model::averageWith).orElseThrow() : null;
  }
}
