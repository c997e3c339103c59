// Command example submits a job of three tasks. It finds the cluster through CORONA_ADDR and CORONA_TOKEN.
package main

import (
	"context"
	"fmt"
	"log"

	"corona/client"
	"corona/model"
)

func main() {
	conn, err := client.Connect(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	job, err := conn.SubmitJob(context.Background(), &model.JobSpec{
		Name: "hello",
		Groups: []model.TaskGroupSpec{{
			Name:      "main",
			Count:     3,
			Size:      model.Resources{CPUs: 1, MemoryMB: 64},
			Container: model.ContainerSpec{Argv: []string{"hostname"}},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("submitted job %d with %d tasks\n", job.ID, job.Tasks.Total)
}
