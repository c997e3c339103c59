package nodes

import (
	"iter"
	"strings"
)

// Host is a reference-counted host name, referenced by nodes and by requests that prefer it.
type Host struct {
	ID   uint32
	Name string // in lower case
	Rack *Rack  // nil if the host has no rack
}

func (h *Host) RackName() string {
	if h.Rack == nil {
		return ""
	}
	return h.Rack.Name
}

// Rack is a reference-counted network location of hosts.
type Rack struct {
	ID             uint32
	Name           string
	referenceCount int
}

// HostTable interns host and rack names as small integer IDs.
type HostTable struct {
	hosts         slab[Host]
	hostIDsByName map[string]uint32
	racks         slab[Rack]
	racksByName   map[string]*Rack

	// Indexed by host ID. Every request reads these, so they are separate from Host to fit the CPU cache.
	rackIDs         []uint32 // rack ID plus 1, or 0 for no rack
	referenceCounts []int
}

// Find returns the host with name, compared case-insensitively, or nil.
func (t *HostTable) Find(name string) *Host {
	if id, found := t.FindID(name); found {
		return t.hosts.items[id]
	}
	return nil
}

// FindID is like Find but returns only the ID, which avoids a cache miss.
func (t *HostTable) FindID(name string) (id uint32, found bool) {
	if id, found = t.hostIDsByName[name]; !found {
		id, found = t.hostIDsByName[strings.ToLower(name)]
	}
	return id, found
}

// GetByID returns the host with id, or nil.
func (t *HostTable) GetByID(id uint32) *Host { return t.hosts.getItem(id) }

// GetRackID returns the rack ID of hostID, if it has a rack, without dereferencing Host or Rack.
func (t *HostTable) GetRackID(hostID uint32) (rackID uint32, found bool) {
	return t.rackIDs[hostID] - 1, t.rackIDs[hostID] > 0
}

// All yields the hosts in ID order.
func (t *HostTable) All() iter.Seq[*Host] { return t.hosts.iterateItems }

func (t *HostTable) Len() int { return t.hosts.count }

func (t *HostTable) NextID() uint32 { return t.hosts.findUnusedID() }

// DefineHost adds a host, or changes the rack of the existing host with id.
func (t *HostTable) DefineHost(id uint32, name, rack string) {
	host := t.hosts.getItem(id)
	if host == nil {
		host = &Host{ID: id, Name: name}
		t.hosts.putItem(id, host)
		t.hostIDsByName[name] = id
	}
	previousRack := host.Rack
	host.Rack = t.RetainRack(rack)
	t.ReleaseRack(previousRack)
	t.rackIDs, t.referenceCounts = GrowToIndex(t.rackIDs, id), GrowToIndex(t.referenceCounts, id)
	t.rackIDs[id] = 0
	if host.Rack != nil {
		t.rackIDs[id] = host.Rack.ID + 1
	}
}

func (t *HostTable) RetainHost(id uint32) { t.referenceCounts[id]++ }

// ReleaseHost decrements the reference count of the host with id, and removes the host at zero.
func (t *HostTable) ReleaseHost(id uint32) {
	if t.referenceCounts[id]--; t.referenceCounts[id] == 0 {
		host := t.hosts.items[id]
		t.hosts.removeItem(id)
		delete(t.hostIDsByName, host.Name)
		t.ReleaseRack(host.Rack)
	}
}

// RemoveUnreferenced removes each host in ids whose reference count is zero.
func (t *HostTable) RemoveUnreferenced(ids []uint32) {
	for _, id := range ids {
		if t.GetByID(id) != nil {
			t.RetainHost(id)
			t.ReleaseHost(id)
		}
	}
}

// RetainRack creates the rack if necessary and increments its reference count. It returns nil if name is empty.
func (t *HostTable) RetainRack(name string) *Rack {
	if name == "" {
		return nil
	}
	rack := t.racksByName[name]
	if rack == nil {
		rack = &Rack{ID: t.racks.findUnusedID(), Name: name}
		t.racks.putItem(rack.ID, rack)
		t.racksByName[name] = rack
	}
	rack.referenceCount++
	return rack
}

// ReleaseRack decrements the reference count of rack, which may be nil, and removes the rack at zero.
func (t *HostTable) ReleaseRack(rack *Rack) {
	if rack == nil {
		return
	}
	if rack.referenceCount--; rack.referenceCount == 0 {
		t.racks.removeItem(rack.ID)
		delete(t.racksByName, rack.Name)
	}
}
