package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"corona/client"
	"corona/gen-go/api"
	"corona/gen-go/common"
	"corona/internal/agent"
	"corona/model"
)

// A master requests resources, starts a container on each grant, and receives their exit statuses.
func ExampleConn_Register() {
	ctx := context.Background()
	conn, stop := startClusterWithOneCPU(ctx) // in a program: client.Connect(client.Options{})
	defer stop()

	master, err := conn.Register(ctx, &api.SessionSpec{Name: "example"})
	if err != nil {
		log.Fatal(err)
	}
	changes := client.Changes{Asks: []*api.Ask{{ID: 1, Count: 2, Size: &common.Resources{Cpus: 1, MemoryMB: 64}}}}
	for remainingCount := 2; remainingCount > 0; changes = (client.Changes{}) {
		response, err := master.Allocate(ctx, changes)
		if err != nil {
			log.Fatal(err)
		}
		for _, grant := range response.Grants {
			launch := &common.LaunchSpec{Argv: []string{"sh", "-c", fmt.Sprint("exit ", 10*grant.ID)}}
			if _, err := master.Start(ctx, grant.ID, "task", launch); err != nil {
				log.Fatal(err) // a production master sends a new ask after GRANT_GONE, and after a PREEMPTED or LOST exit
			}
		}
		for _, ended := range response.Ended {
			fmt.Println(ended.Name, "on", ended.Node, ended.ExitStatus.Reason, ended.ExitStatus.Code)
			remainingCount--
		}
	}
	fmt.Println(master.Finish(ctx, nil))
	// Output:
	// task.1 on node1 EXITED 10
	// task.2 on node1 EXITED 20
	// <nil>
}

// The manager starts an application master, and restarts it if it fails.
func ExampleConn_FollowApplication() {
	ctx := context.Background()
	conn, stop := startClusterWithOneCPU(ctx)
	defer stop()

	id, err := conn.Containers().SubmitApplication(ctx, &api.ApplicationSpec{
		Name:   "example",
		Master: &common.LaunchSpec{Argv: []string{"sh", "-c", "echo attempt $CORONA_APPLICATION_ATTEMPT; test $CORONA_APPLICATION_ATTEMPT = 2"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	report, err := conn.FollowApplication(ctx, id, nil)
	if err != nil {
		log.Fatal(err)
	}
	err = conn.ReadApplicationLogs(ctx, id, report.MasterContainer, false, func(chunk model.OutputChunk) error {
		_, err := os.Stdout.Write(chunk.Data)
		return err
	})
	fmt.Println(report.State, err)
	// Output:
	// attempt 2
	// SUCCEEDED <nil>
}

func startClusterWithOneCPU(ctx context.Context) (conn *client.Conn, stop func()) {
	manager, dir, stopManager := startManager(ctx)
	conn, err := client.Connect(client.Options{Addrs: []string{manager.HTTPAddr}, DataDir: dir})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stopAgent := context.WithCancel(ctx)
	agentResult := make(chan error)
	options := agent.Options{Conn: conn, Name: "node1", Host: "127.0.0.1", CPUs: 1, MemoryMB: 1024, Dir: filepath.Join(dir, "agent"), StopOnExit: true}
	go func() { agentResult <- agent.Run(ctx, options) }()
	return conn, func() {
		stopAgent()
		if err := <-agentResult; err != nil {
			fmt.Println("agent.Run failed:", err)
		}
		conn.Close()
		stopManager()
	}
}
