package record

import (
	"encoding/binary"
	"encoding/json"
	"fmt"

	"corona/model"
)

// Codec encodes or decodes, so that one CodeFields method defines both directions of a record's format. Integers are
// zigzag varints; strings and lists are length-prefixed. Infrequent records use JSON, so that fields can be added.
type Codec struct {
	Bytes    []byte // the output so far, or the remaining input
	Decoding bool
}

func (c *Codec) WriteRecord[S any](state S, r Record[S]) {
	c.Bytes = append(c.Bytes, r.Kind().getTag())
	r.CodeFields(c, state)
}

// Failf rejects a corrupt record with a panic, which Log.ReplayEntry converts to an error.
func (*Codec) Failf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

type integer interface {
	~int | ~int8 | ~int32 | ~int64 | ~uint8 | ~uint32 | ~uint64
}

func (c *Codec) CodeInt[T integer](value *T) {
	if !c.Decoding {
		c.Bytes = binary.AppendVarint(c.Bytes, int64(*value))
		return
	}
	decoded, size := binary.Varint(c.Bytes)
	if size <= 0 {
		c.Failf("truncated or overlong varint with %d bytes remaining", len(c.Bytes))
	}
	*value, c.Bytes = T(decoded), c.Bytes[size:]
}

// codeLength codes the length of a sequence whose items occupy at least one byte each.
func (c *Codec) codeLength(length int) int {
	c.CodeInt(&length)
	if c.Decoding && (length < 0 || length > len(c.Bytes)) {
		c.Failf("length %d is outside the %d remaining bytes", length, len(c.Bytes))
	}
	return length
}

// CodeList codes each of items with codeItem. Decoding reuses the backing array.
func (c *Codec) CodeList[T any](items *[]T, codeItem func(*Codec, *T)) {
	length := c.codeLength(len(*items))
	if c.Decoding {
		*items = append((*items)[:0], make([]T, length)...)
	}
	for i := range *items {
		codeItem(c, &(*items)[i])
	}
}

func (c *Codec) CodeInts[T integer](values *[]T) {
	c.CodeList(values, func(c *Codec, value *T) { c.CodeInt(value) })
}

func (c *Codec) CodeBool(value *bool) {
	var encoded uint8
	if *value {
		encoded = 1
	}
	c.CodeInt(&encoded)
	if c.Decoding {
		*value = encoded != 0
	}
}

func (c *Codec) CodeString(value *string) {
	length := c.codeLength(len(*value))
	if c.Decoding {
		*value, c.Bytes = string(c.Bytes[:length]), c.Bytes[length:]
	} else {
		c.Bytes = append(c.Bytes, *value...)
	}
}

func (c *Codec) CodeStrings(values *[]string) { c.CodeList(values, (*Codec).CodeString) }

// CodeJSON codes the value that pointer references as length-prefixed JSON.
func (c *Codec) CodeJSON(pointer any) {
	if c.Decoding {
		length := c.codeLength(0)
		if err := json.Unmarshal(c.Bytes[:length], pointer); err != nil {
			c.Failf("invalid JSON: %v", err)
		}
		c.Bytes = c.Bytes[length:]
		return
	}
	encoded, err := json.Marshal(pointer)
	if err != nil {
		panic(err) // an unsupported type, which no input can cause
	}
	c.codeLength(len(encoded))
	c.Bytes = append(c.Bytes, encoded...)
}

func (c *Codec) CodeNamedResources(resources *[]model.NamedResource) {
	c.CodeList(resources, func(c *Codec, resource *model.NamedResource) {
		c.CodeString(&resource.Name)
		c.CodeInt(&resource.Amount)
	})
}

func (c *Codec) CodeResources(resources *model.Resources) {
	c.CodeInt(&resources.CPUs)
	c.CodeInt(&resources.MemoryMB)
	c.CodeNamedResources(&resources.Named)
}

func (c *Codec) CodeNodeIdentity(identity *model.NodeIdentity) {
	c.CodeString(&identity.Name)
	c.CodeString(&identity.Host)
	c.CodeInt(&identity.Port)
}

func (c *Codec) CodeExitStatus(exit *model.ExitStatus) {
	c.CodeInt(&exit.Reason)
	c.CodeInt(&exit.Code)
	c.CodeInt(&exit.Signal)
	c.CodeString(&exit.Diagnostics)
	c.CodeInt(&exit.RunTime)
	if exit.Reason != 0 && !exit.Reason.IsValid() {
		c.Failf("unknown exit reason %d", exit.Reason)
	}
}
