// Package golden pins the stored bytes of every record kind. It uses only the exported API of the state machine.
//
// testdata/version-N.txt holds a leader's log in order. Each line is a label and a quoted string: "entry" labels a
// log entry, and any other label names a snapshot of the state at that point. The file of a released version was
// written by that release. If a test of it fails, fix the code, never the file.
package golden

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"corona/clustermanager/state"
	"corona/clustermanager/state/record"
	"corona/conf"
)

const (
	// releasedVersion is the highest record version of any release. Raise it with each release, to freeze its file.
	releasedVersion = 1
	entryLabel      = "entry"
	updateHint      = "extend runScenario in scenario_test.go, then run: go test ./clustermanager/state/golden -update"
)

var update = flag.Bool("update", false, "rewrite the golden file of the unreleased record version from runScenario")

func TestMain(m *testing.M) {
	flag.Parse()
	if *update {
		if err := updateGoldenFile(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

func updateGoldenFile() error {
	if state.RecordVersion <= releasedVersion {
		return fmt.Errorf("record version %d is released: raise state.RecordVersion before adding a record kind", state.RecordVersion)
	}
	r := newRecorder()
	if err := runScenario(r); err != nil {
		return err
	}
	return os.WriteFile(getGoldenPath(state.RecordVersion), r.lines.Bytes(), 0o644)
}

func getGoldenPath(version int) string { return fmt.Sprintf("testdata/version-%d.txt", version) }

type goldenLine struct {
	label string
	data  []byte
}

func readGoldenFile(t *testing.T, version int) (lines []goldenLine) {
	content, err := os.ReadFile(getGoldenPath(version))
	require.NoError(t, err, updateHint)
	for line := range strings.Lines(string(content)) {
		label, quoted, _ := strings.Cut(strings.TrimSpace(line), " ")
		data, err := strconv.Unquote(quoted)
		require.NoError(t, err)
		lines = append(lines, goldenLine{label, []byte(data)})
	}
	return lines
}

func captureSnapshot(s *state.State) []byte {
	capture := s.BeginSnapshot()
	for s.AdvanceSnapshots() {
		continue
	}
	var snapshot bytes.Buffer
	_, _ = capture.WriteTo(&snapshot) // a bytes.Buffer returns no error
	return snapshot.Bytes()
}

// splitSnapshot returns a snapshot's records as quoted strings, which make a readable diff.
func splitSnapshot(t *testing.T, snapshot []byte, observe func(record.DecodedRecord)) (records []string) {
	for s := state.New(conf.Default()); len(snapshot) > 0; {
		size, headerSize := binary.Uvarint(snapshot)
		snapshot = snapshot[headerSize:]
		require.NoError(t, s.ReplayEntry(snapshot[:size], func(decoded record.DecodedRecord) {
			records = append(records, fmt.Sprintf("kind %d: %+q", decoded.Bytes[0], decoded.Bytes[1:]))
			observe(decoded)
		}))
		snapshot = snapshot[size:]
	}
	return records
}

func requireSnapshot(t *testing.T, expected goldenLine, s *state.State) {
	t.Helper()
	actual, ignore := captureSnapshot(s), func(record.DecodedRecord) {}
	require.Equal(t, splitSnapshot(t, expected.data, ignore), splitSnapshot(t, actual, ignore), "snapshot %s", expected.label)
	require.Equal(t, expected.data, actual, "framing of snapshot %s", expected.label)
	require.Empty(t, s.CheckInvariants())
}

func TestGoldenBytesReencode(t *testing.T) {
	for version := 1; version <= state.RecordVersion; version++ {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			if version > releasedVersion {
				t.Log("if the change to this unreleased version is intended,", updateHint)
			}
			follower := state.New(conf.Default())
			for i, line := range readGoldenFile(t, version) {
				if line.label == entryLabel {
					var encoder record.Codec
					require.NoError(t, follower.ReplayEntry(line.data, func(decoded record.DecodedRecord) { decoded.Encode(&encoder) }))
					require.Equal(t, line.data, encoder.Bytes, "entry on line %d", i+1)
					continue
				}
				restored, err := state.RestoreSnapshot(conf.Default(), bytes.NewReader(line.data))
				require.NoError(t, err)
				requireSnapshot(t, line, follower)
				requireSnapshot(t, line, restored)
			}
			require.Equal(t, version, follower.GetRecordVersion())
		})
	}
}

func TestGoldenBytesCoverEveryKind(t *testing.T) {
	coveredKinds := map[byte]bool{}
	observe := func(decoded record.DecodedRecord) { coveredKinds[decoded.Bytes[0]] = true }
	for version := 1; version <= state.RecordVersion; version++ {
		follower := state.New(conf.Default())
		for _, line := range readGoldenFile(t, version) {
			if line.label == entryLabel {
				require.NoError(t, follower.ReplayEntry(line.data, observe))
			} else {
				splitSnapshot(t, line.data, observe)
			}
		}
		if version == 1 {
			require.Len(t, coveredKinds, 57)
		}
	}
	var missingKinds []int
	for kind := range 256 {
		err := state.New(conf.Default()).ApplyEntry([]byte{byte(kind)})
		if isUnknown := err != nil && strings.Contains(err.Error(), "unknown record"); !isUnknown && !coveredKinds[byte(kind)] {
			missingKinds = append(missingKinds, kind)
		}
	}
	require.Empty(t, missingKinds, "these record kinds have no golden bytes: %s", updateHint)
}
