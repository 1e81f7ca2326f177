# A CloudFormation template's resources, with the functions that those in deploy/ use worked out.
# $given has parameters and attributes by name. Any other reference stands for itself.
. as $template
| ((.Parameters | map_values(.Default // empty)) + {"AWS::NoValue": null} + $given) as $known
| def named($names): . as $name | if $names | has($name) then $names[$name] else ascii_downcase end;
  def resolve:
    if type == "array" then map(resolve | values)
    elif type != "object" then .
    elif has("!Ref") or has("!GetAtt") then .[] | named($known)
    elif has("!If") then .[] | (if $template.Conditions[.[0]] | resolve then .[1] else .[2] end) | resolve
    elif has("!Equals") then .[] | resolve | .[0] == .[1]
    elif has("!Not") then .[][0] | resolve | not
    elif has("!Join") then .[] | resolve | .[0] as $glue | .[1] | join($glue)
    elif has("!Split") then .[] | resolve | .[1] / .[0]
    elif has("!Select") then .[] | resolve | .[1][.[0]]
    elif has("!And") then .[] | resolve | all
    elif has("!Condition") then $template.Conditions[.[]] | resolve
    elif has("!Sub") then
      [.[] | resolve] | flatten | ($known + .[1]) as $names
      | .[0] | gsub("\\$\\{(?<name>[^}]+)\\}"; .name | named($names))
    else map_values(resolve)
    end;
  .Resources | map_values(select(.Condition == null or ($template.Conditions[.Condition] | resolve))) | resolve
