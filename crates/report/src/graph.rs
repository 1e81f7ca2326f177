//! Lays out the lineage around each table.
//!
//! A drawing has a column for each step from its table, so a table that is both one and two steps away
//! appears twice. Boxes are all one size, so drawings with the same arrows share one layout.

use foldhash::HashMap;
use layout::core::base::Orientation;
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;
use layout::topo::placer::Placer;
use serde::Serialize;

const STEPS: i8 = 2;
const MAX_BOXES_PER_COLUMN: usize = 6;
const MAX_ARROWS_PER_COLUMN: usize = 8;
/// With the margin of 60 that the library adds, boxes in a column are 100 apart.
const BOX_SIZE: f64 = 40.0;

/// A table's place in the page's list.
pub type TableIndex = usize;

/// The neighbours of one table.
#[derive(Default, Clone)]
pub struct Links {
    pub upstream: Vec<TableIndex>,
    pub downstream: Vec<TableIndex>,
}

/// The drawing of each table that has lineage, and the layouts that they share.
#[derive(Default)]
pub struct Graphs {
    pub drawings: Vec<Option<Drawing>>,
    pub layouts: Vec<Layout>,
}

#[derive(Serialize)]
pub struct Drawing {
    layout: usize,
    /// The table in each box. The first is the one that the drawing is about.
    boxes: Vec<TableIndex>,
    /// Whether there was no room for some of what lies within its steps.
    #[serde(rename = "cut", skip_serializing_if = "std::ops::Not::not")]
    is_cut: bool,
}

#[derive(Serialize)]
pub struct Layout {
    #[serde(flatten)]
    shape: Shape,
    /// How far down each box is, in tenths of a row.
    rows: Vec<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Shape {
    /// Each box's steps from the first. Upstream is negative.
    columns: Vec<i8>,
    /// The boxes at the tail and at the head of each arrow.
    arrows: Vec<[usize; 2]>,
}

pub fn draw_each(links: &[Links]) -> Graphs {
    let mut graphs = Graphs::default();
    let mut known_shapes = HashMap::default();
    for table in 0..links.len() {
        let part = Neighbourhood::of(table, links);
        let drawing = (!part.shape.arrows.is_empty()).then(|| Drawing {
            layout: *known_shapes.entry(part.shape).or_insert_with_key(|shape| {
                graphs.layouts.push(Layout::of(shape));
                graphs.layouts.len() - 1
            }),
            boxes: part.boxes,
            is_cut: part.is_cut,
        });
        graphs.drawings.push(drawing);
    }
    graphs
}

struct Neighbourhood {
    boxes: Vec<TableIndex>,
    shape: Shape,
    is_cut: bool,
}

impl Neighbourhood {
    fn of(table: TableIndex, links: &[Links]) -> Self {
        let mut part = Self {
            boxes: vec![table],
            shape: Shape {
                columns: vec![0],
                arrows: Vec::new(),
            },
            is_cut: false,
        };
        for step in 1..=STEPS {
            part.add_column(-step, links);
            part.add_column(step, links);
        }
        part
    }

    /// Adds the neighbours of the column that is one step nearer to the table.
    fn add_column(&mut self, column: i8, links: &[Links]) {
        let first_box = self.boxes.len();
        let first_arrow = self.shape.arrows.len();
        for near in 0..first_box {
            if self.shape.columns[near] != column - column.signum() {
                continue;
            }
            let links = &links[self.boxes[near]];
            let neighbours = if column < 0 {
                &links.upstream
            } else {
                &links.downstream
            };
            for &table in neighbours {
                let known = (first_box..self.boxes.len()).find(|far| self.boxes[*far] == table);
                let far = known.unwrap_or(self.boxes.len());
                if far - first_box == MAX_BOXES_PER_COLUMN
                    || self.shape.arrows.len() - first_arrow == MAX_ARROWS_PER_COLUMN
                {
                    self.is_cut = true;
                    break;
                }
                if known.is_none() {
                    self.boxes.push(table);
                    self.shape.columns.push(column);
                }
                self.shape
                    .arrows
                    .push(if column < 0 { [far, near] } else { [near, far] });
            }
        }
    }
}

impl Layout {
    fn of(shape: &Shape) -> Self {
        // The library works from top to bottom, so its `x` is the page's row.
        let direction = Orientation::TopToBottom;
        let size = Point::splat(BOX_SIZE);
        let mut graph = VisualGraph::new(direction);
        // Arrows only lead to the next column, so checking for a cycle after each would be time lost.
        graph.dag.set_validate(false);
        let new_box =
            || Element::create(ShapeKind::new_box(""), StyleAttr::simple(), direction, size);
        let boxes: Vec<_> = shape
            .columns
            .iter()
            .map(|_| graph.add_node(new_box()))
            .collect();
        for [tail, head] in &shape.arrows {
            graph.add_edge(Arrow::simple(""), boxes[*tail], boxes[*head]);
        }
        graph.to_valid_dag();
        graph.split_long_edges(false);
        Placer::new(&mut graph).layout(false);
        let places = || boxes.iter().map(|node| graph.pos(*node).center().x);
        let first = places().fold(f64::MAX, f64::min);
        Self {
            shape: shape.clone(),
            rows: places()
                .map(|place| ((place - first) / 10.0).round() as u32)
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn links_of(tables: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Vec<Links> {
        let mut links = vec![Links::default(); tables];
        for (upstream, downstream) in edges.into_iter().unique() {
            links[upstream].downstream.push(downstream);
            links[downstream].upstream.push(upstream);
        }
        links
    }

    #[test]
    fn a_diamond_has_its_source_once() {
        let graphs = draw_each(&links_of(5, [(0, 1), (0, 2), (1, 3), (2, 3)]));
        let drawing = graphs.drawings[3].as_ref().unwrap();
        assert_eq!(drawing.boxes, [3, 1, 2, 0]);
        assert_eq!(
            graphs.layouts[drawing.layout].shape.columns,
            [0, -1, -1, -2]
        );
        assert!(graphs.drawings[4].is_none());
    }

    #[test]
    fn in_any_graph_each_arrow_is_an_edge_and_no_boxes_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        for edge_count in [10, 30, 60, 200] {
            let edges = (0..edge_count).map(|_| (random.usize(..25), random.usize(..25)));
            let links = links_of(25, edges);
            let graphs = draw_each(&links);
            for drawing in graphs.drawings.iter().flatten() {
                let Layout { shape, rows } = &graphs.layouts[drawing.layout];
                for [tail, head] in &shape.arrows {
                    assert!(
                        links[drawing.boxes[*tail]]
                            .downstream
                            .contains(&drawing.boxes[*head])
                    );
                }
                for [a, b] in (0..rows.len()).array_combinations() {
                    assert!(shape.columns[a] != shape.columns[b] || rows[a].abs_diff(rows[b]) >= 9);
                }
                let own = &links[drawing.boxes[0]];
                let drawn = shape
                    .arrows
                    .iter()
                    .filter(|arrow| arrow.contains(&0))
                    .count();
                assert!(drawing.is_cut || drawn == own.upstream.len() + own.downstream.len());
            }
        }
    }
}
