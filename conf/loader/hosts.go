package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strings"

	"corona/conf"
)

// hostFile references a file that lists hosts.
type hostFile struct {
	path     string
	optional bool // a missing file is treated as empty, as in Corona
}

// addHosts appends the hosts in file to *hosts, then sorts and deduplicates the list.
func (l *loader) addHosts(hosts *[]string, file hostFile) error {
	if file.path != "" {
		text, err := decodeText(ReadFile(file.path))
		if file.optional && errors.Is(err, fs.ErrNotExist) {
			l.addWarning("the hosts file %s does not exist, and counts as empty", file.path)
		} else if err != nil {
			return fmt.Errorf("the hosts file: %w", err)
		}
		for line, fields := range iterateLineFields(text) {
			for _, field := range fields {
				host, err := conf.ParseHost(field)
				if err != nil {
					return fmt.Errorf("%s:%d: %w", file.path, line, err)
				}
				*hosts = append(*hosts, host)
			}
		}
	}
	slices.Sort(*hosts)
	*hosts = slices.Compact(*hosts)
	return nil
}

// readRackTable reads lines of a host and its rack, as Hadoop's TableMapping does.
func (l *loader) readRackTable() error {
	path := l.tableFile
	if path == "" {
		return nil
	}
	text, err := decodeText(ReadFile(path))
	if err != nil {
		return fmt.Errorf("the table of racks: %w", err)
	}
	for line, fields := range iterateLineFields(text) {
		if len(fields) != 2 {
			return fmt.Errorf("%s:%d: write a host and its rack with a space between them, such as: node1 /rack1", path, line)
		}
		if err := assignRack(&l.Topology, fields[0], fields[1]); err != nil {
			return fmt.Errorf("%s:%d: %w", path, line, err)
		}
	}
	if len(l.Topology.Table) == 0 {
		l.addWarning("the table of racks %s lists no host", path)
	}
	return nil
}

// assignRack adds the host to topology.Table, or returns an error if it already has a different rack.
func assignRack(topology *conf.Topology, name, rack string) error {
	host, err := conf.ParseHost(name)
	if err != nil {
		return err
	}
	if otherRack, isAssigned := topology.Table[host]; isAssigned && otherRack != rack {
		return fmt.Errorf("%s is in both %.80s and %.80s; keep one", host, otherRack, rack)
	}
	setMapEntry(&topology.Table, host, strings.ToValidUTF8(rack, "?"))
	return nil
}

// iterateLineFields yields the line number and fields of each line that is not blank after removing its comment.
func iterateLineFields(text string) iter.Seq2[int, []string] {
	return func(yield func(int, []string) bool) {
		lineNumber := 0
		for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
			lineNumber++
			line, _, _ = strings.Cut(line, "#")
			if fields := strings.Fields(line); len(fields) > 0 && !yield(lineNumber, fields) {
				return
			}
		}
	}
}
