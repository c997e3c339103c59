// A Corona session that runs three one-second tasks, one per slot.
// It requires Java 25.
//
//   corona idl --out idl && thrift --gen java:generated_annotations=suppress idl/corona2013.thrift
//   mvn -q -f ../../pom.xml && export CLASSPATH='classes:../../lib/*'
//   javac -d classes -sourcepath gen-java Session.java && java Session 127.0.0.1:8888

import corona.v2013.*;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.*;
import java.util.concurrent.*;
import java.util.function.Predicate;
import org.apache.thrift.TApplicationException;
import org.apache.thrift.TException;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.*;
import org.apache.thrift.transport.layered.TFramedTransport;

public class Session implements SessionDriverService.Iface {
  static final int TASK_COUNT = 3, TASK_MILLIS = 1000, HEARTBEAT_MILLIS = 10_000;

  interface Call { void invoke(ClusterManagerService.Client manager) throws TException; }
  interface Event { void handle() throws Exception; }
  record Task(int id, String node, long endMillis) {}

  final String host;
  final int port;
  final BlockingQueue<Event> events = new LinkedBlockingQueue<>();
  final Set<Integer> pendingIds = new HashSet<>();
  final List<Task> runningTasks = new ArrayList<>();
  String handle;
  int lastRequestId;

  Session(String address) {
    host = address.substring(0, address.lastIndexOf(':'));
    port = Integer.parseInt(address.substring(host.length() + 1));
  }

  /** Retries call after a transport error, INTERNAL_ERROR or SafeModeException. Every call is safe to retry. */
  void callWithRetry(Call call) throws Exception {
    while (true) {
      try (var connection = new TFramedTransport(new TSocket(host, port, 30_000))) {
        connection.open();
        call.invoke(new ClusterManagerService.Client(new TBinaryProtocol(connection)));
        return;
      } catch (TApplicationException error) {
        if (error.getType() != TApplicationException.INTERNAL_ERROR) throw error;
      } catch (TTransportException | SafeModeException _) {
        // Retried after the sleep below.
      }
      Thread.sleep(500);
    }
  }

  /** Serves unframed callbacks on the local address of the route to the manager, and returns that address. */
  InetAddress startCallbackServer() throws Exception {
    try (var probe = new Socket(host, port)) {
      var socket = new ServerSocket(0, 0, probe.getLocalAddress());
      var options = new TThreadPoolServer.Args(new TServerSocket(socket));
      new Thread(new TThreadPoolServer(options.processor(new SessionDriverService.Processor<>(this)))::serve).start();
      return new InetAddress(probe.getLocalAddress().getHostAddress(), socket.getLocalPort());
    }
  }

  // The callbacks only enqueue an event, because the manager blocks on each reply.

  @Override public void grantResource(String handle, List<ResourceGrant> granted) {
    events.add(() -> granted.forEach(this::startTask));
  }

  @Override public void revokeResource(String handle, List<ResourceGrant> revoked, boolean force) {
    events.add(() -> requestSlots(releaseTasks("lost", task -> revoked.stream().anyMatch(grant -> grant.id == task.id))));
  }

  @Override public void processDeadNode(String handle, String node) {
    events.add(() -> requestSlots(releaseTasks("lost", task -> task.node.equals(node))));
  }

  void requestSlots(int count) throws Exception {
    for (; count > 0; count--) {
      pendingIds.add(++lastRequestId); // ids are never reused, so a duplicate callback can be detected
      var request = new ResourceRequest(lastRequestId, ResourceType.MAP);
      callWithRetry(manager -> manager.requestResource(handle, List.of(request)));
    }
  }

  void startTask(ResourceGrant grant) {
    if (pendingIds.remove(grant.id)) {
      runningTasks.add(new Task(grant.id, grant.nodeName, System.currentTimeMillis() + TASK_MILLIS));
      System.out.println("started " + grant.id + " on " + grant.nodeName);
    }
  }

  int releaseTasks(String reason, Predicate<Task> predicate) throws Exception {
    var tasks = runningTasks.stream().filter(predicate).toList();
    runningTasks.removeAll(tasks);
    for (var task : tasks) {
      System.out.println(reason + " " + task.id + " on " + task.node);
      callWithRetry(manager -> manager.releaseResource(handle, List.of(task.id)));
    }
    return tasks.size();
  }

  void run() throws Exception {
    var info = new SessionInfo(startCallbackServer(), "java example", System.getProperty("user.name"));
    callWithRetry(manager -> handle = manager.getNextSessionId());
    callWithRetry(manager -> manager.sessionStart(handle, info));
    System.out.println("session " + handle);

    requestSlots(TASK_COUNT);
    for (long nextHeartbeat = 0; !pendingIds.isEmpty() || !runningTasks.isEmpty(); ) {
      var event = events.poll(100, TimeUnit.MILLISECONDS);
      if (event != null) event.handle();
      long now = System.currentTimeMillis();
      releaseTasks("finished", task -> task.endMillis <= now);
      if (now >= nextHeartbeat) {
        callWithRetry(manager -> manager.sessionHeartbeat(handle));
        nextHeartbeat = now + HEARTBEAT_MILLIS;
      }
    }
    try {
      callWithRetry(manager -> manager.sessionEnd(handle, SessionStatus.SUCCESSFUL));
    } catch (InvalidSessionHandle _) {
      // A retried sessionEnd throws this if the first attempt succeeded.
    }
  }

  public static void main(String[] args) {
    try {
      new Session(args[0]).run();
      System.exit(0);
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }
}
