// Four dimensions on a plane. Zones that differ only along the hidden two fall on one another, so
// the plane is cut into cells, each with the stack of zones that cover all of it.

export const SIDE = 2 ** 32;

export function cellsOf(zones, across, up) {
  return divide({ [across]: [0, SIDE], [up]: [0, SIDE] }, zones);
}

function divide(box, zones) {
  const cut = bestCut(box, zones);
  if (!cut) return [{ box, zones }];
  const { axis, at } = cut;
  return [
    ...divide({ ...box, [axis]: [box[axis][0], at] }, zones.filter((zone) => zone.box[axis][0] < at)),
    ...divide({ ...box, [axis]: [at, box[axis][1]] }, zones.filter((zone) => zone.box[axis][1] > at)),
  ];
}

/** Of the zones' edges inside the box, the one that runs through the fewest other zones. */
function bestCut(box, zones) {
  const crosses = ([low, high], at) => low < at && at < high;
  const cuts = Object.keys(box).flatMap((axis) =>
    [...new Set(zones.flatMap((zone) => zone.box[axis]))]
      .filter((at) => crosses(box[axis], at))
      .map((at) => ({ axis, at, crossed: zones.filter((zone) => crosses(zone.box[axis], at)).length })),
  );
  return cuts.sort((one, other) => one.crossed - other.crossed)[0];
}
