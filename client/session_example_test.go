package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"corona/client"
	"corona/conf/loader"
	"corona/internal/server"
	"corona/model"
)

func ExampleStartSession() {
	ctx := context.Background()
	port, stop := startManagerWithOneSlot(ctx)
	defer stop()

	session, err := client.StartSession(ctx, client.SessionOptions{CoronaPort: port, Name: "example", Pool: "research.small"})
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	const taskCount = 3
	_, err = session.Request(ctx, make([]client.SlotRequest, taskCount)...)
	for finishedCount := 0; finishedCount < taskCount && err == nil; {
		var event client.SessionEvent
		event, err = session.Next(ctx)
		for _, grant := range event.Granted {
			fmt.Println("task", grant.ID, "runs on", grant.Node)
			finishedCount, err = finishedCount+1, session.Release(ctx, grant.ID)
		}
		// A client with long-running tasks must also stop those in event.Revoked, and request replacements.
	}
	if err == nil {
		err = session.End(ctx, model.SessionSuccessful)
	}
	fmt.Println("ended in", session.Pool(), "with error", err)
	// Output:
	// task 1 runs on node1
	// task 2 runs on node1
	// task 3 runs on node1
	// ended in research.small with error <nil>
}

func ExampleTracker() {
	ctx := context.Background()
	port, stop := startManagerWithOneSlot(ctx)
	defer stop()

	tracker := client.NewTracker(port)
	defer tracker.Close()
	// Tracker.Run sends heartbeats periodically.
	fmt.Println(tracker.SendHeartbeat(ctx, &client.TrackerNode{Name: "node2", Host: "node2.test", CPUs: 8, Types: []string{"MAP", "REDUCE"}}))
	// Output: false <nil>
}

func startManager(ctx context.Context) (manager *server.Server, dir string, stop func()) {
	dir, err := os.MkdirTemp("", "corona-example-")
	if err != nil {
		log.Fatal(err)
	}
	ephemeralPorts := loader.Source{Defines: []string{"server.address=127.0.0.1:0", "server.http_address=127.0.0.1:0"}}
	manager, err = server.Start(ctx, server.Options{DataDir: dir, Source: ephemeralPorts})
	if err != nil {
		log.Fatal(err)
	}
	return manager, dir, func() {
		_ = manager.Close()
		_ = os.RemoveAll(dir)
	}
}

func startManagerWithOneSlot(ctx context.Context) (port client.CoronaPort, stop func()) {
	manager, _, stop := startManager(ctx)
	port = client.CoronaPort{Addrs: []string{manager.Addr}}
	tracker := client.NewTracker(port)
	defer tracker.Close()
	if _, err := tracker.SendHeartbeat(ctx, &client.TrackerNode{Name: "node1", Host: "node1.test", CPUs: 1, Types: []string{"MAP"}}); err != nil {
		log.Fatal(err)
	}
	return port, stop
}
