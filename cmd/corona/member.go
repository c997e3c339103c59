package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"corona/client"
	"corona/clustermanager/membership"
)

func newMemberCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "member", Short: "List and change the managers of a group"}
	api := bindAPIClient(cmd)
	addMutation := func(use, short string, args cobra.PositionalArgs, mutate func(context.Context, *client.Conn, []string) error) {
		api.addSubcommand(cmd, use, short, args, func(args []string) error {
			if err := mutate(api.cmd.Context(), api.conn, args); err != nil {
				return err
			}
			return api.listMembers(nil)
		})
	}
	api.addSubcommand(cmd, "list", "List the members and their roles", cobra.NoArgs, api.listMembers)
	addMutation("add NAME=HOST:PORT", "Add a manager that runs on an empty data directory, and wait until it votes", cobra.ExactArgs(1), addMember)
	addMutation("remove NAME", "Remove a member from the group", cobra.ExactArgs(1), func(ctx context.Context, conn *client.Conn, args []string) error {
		return conn.RemoveMember(ctx, args[0])
	})
	addMutation("handover [NAME]", "Transfer leadership to the named member, or to the follower with the longest log", cobra.MaximumNArgs(1), transferLeadership)
	return cmd
}

func (api *apiClient) listMembers([]string) error {
	members, err := api.conn.ListMembers(api.cmd.Context())
	if err != nil {
		return err
	}
	err = api.printer.PrintList(members, []string{"NAME", "ROLE", "ADDRESS", "HTTP", "ENTRY", "VERSION", "PROBLEM"}, func(member client.Member) []string {
		entry, version := "", ""
		if member.RecordVersion > 0 {
			version = fmt.Sprint(member.RecordVersion)
		}
		if member.LastEntry > 0 {
			entry = fmt.Sprint(member.LastEntry)
		}
		return []string{member.Name, member.Role, member.Address, member.HTTPAddress, entry, version, member.Problem}
	})
	if notice := describePendingUpgrade(members); err == nil && notice != "" && !api.printer.JSON {
		_, err = fmt.Fprintf(api.cmd.OutOrStdout(), "\n%s\n", notice)
	}
	return err
}

// describePendingUpgrade lists the members that block a newer record version, or returns "" if none does.
func describePendingUpgrade(members []client.Member) string {
	newestVersion, enabledVersion := 0, 0
	for _, member := range members {
		if member.Role == client.RoleLeader && member.RecordVersion == 0 {
			return fmt.Sprintf("The group stays at record version 1 until every member is upgraded. %s is not, and reports no versions.", member.Name)
		}
		newestVersion, enabledVersion = max(newestVersion, member.RecordVersion), max(enabledVersion, member.EnabledRecordVersion)
	}
	var conditions []string
	for _, member := range members {
		if member.Role == client.RoleDown {
			conditions = append(conditions, member.Name+" responds")
		} else if member.RecordVersion < newestVersion {
			conditions = append(conditions, member.Name+" is upgraded")
		}
	}
	if newestVersion <= enabledVersion || len(conditions) == 0 {
		return ""
	}
	return fmt.Sprintf("The group stays at record version %d until %s.", enabledVersion, strings.Join(conditions, " and "))
}

func addMember(ctx context.Context, conn *client.Conn, args []string) error {
	peer, err := membership.ParsePeer(args[0])
	if err != nil {
		return err
	}
	if err := conn.AddMember(ctx, peer.Name, peer.Address); err != nil {
		return err
	}
	for ; ; time.Sleep(100 * time.Millisecond) {
		members, err := conn.ListMembers(ctx)
		if !slices.ContainsFunc(members, func(member client.Member) bool { return member.Name == peer.Name && member.Role == client.RoleJoining }) {
			return err
		}
	}
}

func transferLeadership(ctx context.Context, conn *client.Conn, args []string) error {
	if len(args) == 1 {
		return conn.TransferLeadership(ctx, args[0])
	}
	members, err := conn.ListMembers(ctx)
	if err != nil {
		return err
	}
	var successor client.Member
	for _, member := range members {
		if member.Role == client.RoleFollower && member.LastEntry > successor.LastEntry {
			successor = member
		}
	}
	if successor.Name == "" {
		return errors.New("no follower is eligible for leadership; see `corona member list`")
	}
	return conn.TransferLeadership(ctx, successor.Name)
}
