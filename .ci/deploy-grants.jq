# An IAM policy as one line for each action on each resource, so that policies compare by what they grant.

# `*` as the region, with a condition on the requested region, grants the same as an ARN for each region.
def regions_spelled_out:
  .Condition.StringEquals["aws:RequestedRegion"] as $regions
  | if .Condition == {StringEquals: {"aws:RequestedRegion": $regions}} and all([.Resource] | flatten[]; split(":")[3] == "*") then
      del(.Condition) | .Resource |= [[.] | flatten[] | split(":") | .[3] = $regions[] | join(":")]
    end;

.Statement[]
| regions_spelled_out
| ([.Action] | flatten[]) as $action
| ([.Resource] | flatten[]) as $resource
| "\($action) \($resource) \(del(.Sid, .Action, .Resource) | tojson)"
