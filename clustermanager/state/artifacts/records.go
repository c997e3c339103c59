package artifacts

import (
	"maps"
	"slices"

	"corona/clustermanager/state/record"
)

func (t *UploadTable) codeExistingKey(c *record.Codec, key *uploadKey) {
	c.CodeString(&key.digest)
	c.CodeString(&key.user)
	if c.Decoding && t.files[*key] == nil {
		c.Failf("record references unknown upload %.100q", key.digest)
	}
}

func (t *UploadTable) deleteFile(key uploadKey) {
	if file := t.files[key]; file != nil {
		t.totalBytes -= file.size + fileOverheadBytes
		delete(t.files, key)
	}
	t.lastStarted = nil
}

func (t *UploadTable) appendChunk(file *upload, data string) {
	encoder := record.Codec{Bytes: make([]byte, 0, len(data)+16)}
	encoder.WriteRecord(t, &chunkRestored{data})
	file.entries, file.chunks = append(file.entries, encoder.Bytes), append(file.chunks, encoder.Bytes[len(encoder.Bytes)-len(data):])
	file.storedBytes += int64(len(data))
}

// uploadStarted reserves capacity for a file of size bytes.
type uploadStarted struct {
	key  uploadKey
	size int64
}

func (*uploadStarted) Kind() record.Kind { return record.KindUploadStarted }

func (r *uploadStarted) CodeFields(c *record.Codec, _ *UploadTable) {
	c.CodeString(&r.key.digest)
	c.CodeString(&r.key.user)
	c.CodeInt(&r.size)
}

func (r *uploadStarted) Apply(t *UploadTable) {
	t.deleteFile(r.key)
	t.lastStarted = &upload{size: r.size, lastUsedAt: t.log.Now}
	t.files[r.key] = t.lastStarted
	t.totalBytes += r.size + fileOverheadBytes
}

type chunkAppended struct {
	key  uploadKey
	data string
}

func (*chunkAppended) Kind() record.Kind      { return record.KindChunkAppended }
func (r *chunkAppended) Apply(t *UploadTable) { t.appendChunk(t.files[r.key], r.data) }

func (r *chunkAppended) CodeFields(c *record.Codec, t *UploadTable) {
	t.codeExistingKey(c, &r.key)
	c.CodeString(&r.data)
}

// uploadVerified publishes a file whose contents match key.digest.
type uploadVerified struct{ key uploadKey }

func (*uploadVerified) Kind() record.Kind                            { return record.KindUploadVerified }
func (r *uploadVerified) CodeFields(c *record.Codec, t *UploadTable) { t.codeExistingKey(c, &r.key) }

func (r *uploadVerified) Apply(t *UploadTable) {
	publicKey := uploadKey{digest: r.key.digest}
	t.deleteFile(publicKey)
	t.files[publicKey] = t.files[r.key]
	delete(t.files, r.key)
}

type uploadDeleted struct{ key uploadKey }

func (*uploadDeleted) Kind() record.Kind                            { return record.KindUploadDeleted }
func (r *uploadDeleted) CodeFields(c *record.Codec, t *UploadTable) { t.codeExistingKey(c, &r.key) }
func (r *uploadDeleted) Apply(t *UploadTable)                       { t.deleteFile(r.key) }

// chunkRestored occurs only in snapshots, and extends the file of the preceding uploadStarted.
type chunkRestored struct{ data string }

func (*chunkRestored) Kind() record.Kind      { return record.KindChunkRestored }
func (r *chunkRestored) Apply(t *UploadTable) { t.appendChunk(t.lastStarted, r.data) }

func (r *chunkRestored) CodeFields(c *record.Codec, t *UploadTable) {
	c.CodeString(&r.data)
	if c.Decoding && (t.lastStarted == nil || r.data == "") {
		c.Failf("chunk of %d bytes is empty or follows no upload record", len(r.data))
	}
}

func (t *UploadTable) CaptureUploads() record.WriteFunc {
	files := make(map[uploadKey]upload, len(t.files))
	for key, file := range t.files {
		files[key] = *file // a shallow copy suffices, because entries is append-only
	}
	return func(w *record.EntryWriter) {
		for _, key := range slices.SortedFunc(maps.Keys(files), compareKeys) {
			w.AddRecordWithEntries(t, &uploadStarted{key, files[key].size}, files[key].entries)
		}
	}
}
