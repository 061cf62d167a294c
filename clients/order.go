package clients

import lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"

// Newer reports whether a is a later report than b on the machine of one name. An event can overtake an
// answer, and one worker can lag behind another, so the order of arrival does not tell. Any report is
// newer than nil. It cannot order the reports from before and after a revert to a snapshot: see Machine.Stage.
func Newer(a, b *lathev1.Machine) bool {
	if a == nil || b == nil {
		return a != nil
	}
	if a.GetCreatedAt() != nil && b.GetCreatedAt() != nil {
		if order := a.GetCreatedAt().AsTime().Compare(b.GetCreatedAt().AsTime()); order != 0 {
			return order > 0
		}
		if a.GetStage() != b.GetStage() {
			return a.GetStage() > b.GetStage()
		}
	}
	return a.GetObservedAt().AsTime().After(b.GetObservedAt().AsTime())
}
